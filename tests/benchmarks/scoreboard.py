"""layerzoo's defaults beside its peers, on real data. A higher score is better.

Each part is a `Job`. LAYERZOO_BENCHMARK_SETS names some of the sets, and LAYERZOO_BENCHMARK_SPLIT
another split than 0, which is for reporting only. If the data folder has a `peers.json`, as
`{job: {set: {peer: {measure: score}}}}`, the peers' scores on split 0 are read from it. Otherwise
the peers run, which for maps needs umap-learn, pacmap and openTSNE.
"""

import functools
import json
import os
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import NearestNeighbors

import layerzoo as lz
from tests.benchmarks import labels
from tests.benchmarks.common import five_nearest, header, row
from tests.benchmarks.real_sets import folder, real_sets

NEIGHBOURS, SHAPE_ROWS = 15, 700
_SCORES = {"classify": "accuracy", "regress": "R²"}


class Job(NamedTuple):
    """`ours(real)` gives a score for each measure, and `peers(real)` such scores for each peer."""

    tasks: tuple[str, ...]
    ours: Callable
    peers: Callable


def k_means(real):
    return KMeans(real.classes, n_init=10, random_state=0)


def map_scores(real, points, new_points):
    """How well the new rows lie among the training rows. The prepared input is the truth."""
    x, new = real.prepared
    true, drawn = (
        NearestNeighbors().fit(known).kneighbors(asked, NEIGHBOURS, return_distance=False)
        for known, asked in ((x, new), (points, new_points))
    )
    seen = k_means(real).fit(points).predict(new_points)
    return {
        "classes": five_nearest(points, real.y, new_points, real.truth),
        "neighbours": (true[:, :, None] == drawn[:, None]).any(axis=2).mean(),
        "shape": spearmanr(pdist(new[:SHAPE_ROWS]), pdist(new_points[:SHAPE_ROWS])).statistic,
        "clusters": normalized_mutual_info_score(real.truth, seen),
    }


def our_map(real):
    stack, points = lz.pretrain_transform("map", real.x)
    return map_scores(real, points, stack.transform(real.new))


def peer_maps(real):
    from openTSNE import TSNE
    from pacmap import PaCMAP
    from umap import UMAP

    def scores(*points):
        return map_scores(real, *(np.array(part, "float32") for part in points))

    x, new = real.prepared
    umap, pacmap, tsne = UMAP(), PaCMAP(), TSNE(n_jobs=-1).fit(x)
    return {
        "UMAP": scores(umap.fit_transform(x), umap.transform(new)),
        "openTSNE": scores(tsne, tsne.transform(new)),
        "PaCMAP": scores(pacmap.fit_transform(x), pacmap.transform(new, basis=x)),
    }


def cluster_scores(real, found):
    return {"NMI": normalized_mutual_info_score(real.truth, found)}


def our_clusters(real):
    return cluster_scores(real, lz.cluster(real.x, clusters=real.classes).classify(real.new))


def peer_clusters(real):
    from umap import UMAP

    (x, new), umap = real.prepared, UMAP(n_components=10, min_dist=0)
    inputs = {"k-means": (x, new), "UMAP+k-means": (umap.fit_transform(x), umap.transform(new))}
    return {
        name: cluster_scores(real, k_means(real).fit(known).predict(asked))
        for name, (known, asked) in inputs.items()
    }


def with_labels(few, control=False):
    ours = functools.partial(labels.ours, few=few, control=control)
    return Job(("classify", "regress"), ours, functools.partial(labels.peers, few=few))


JOBS = {
    "map": Job(("classify",), our_map, peer_maps),
    "clusters": Job(("classify",), our_clusters, peer_clusters),
    "few": with_labels(few=True),
    "few-control": with_labels(few=True, control=True),
    "all": with_labels(few=False),
    "all-control": with_labels(few=False, control=True),
}


def report(name):
    """Print a table for each measure of a job, with a row for each set."""
    warnings.filterwarnings("ignore", module="sklearn|umap")
    job, split = JOBS[name], int(os.environ.get("LAYERZOO_BENCHMARK_SPLIT", "0"))
    file = folder() / "peers.json"
    recorded = json.loads(file.read_text()) if file.exists() and not split else {}
    recorded = recorded.get(name.removesuffix("-control"), {})
    tables = {}
    for real in real_sets(job.tasks, split, os.environ.get("LAYERZOO_BENCHMARK_SETS", "").split()):
        methods = (recorded.get(real.name) or job.peers(real)) | {"layerzoo": job.ours(real)}
        for measure, scores in pd.DataFrame(methods).iterrows():
            title = _SCORES[real.task] if measure == "score" else measure
            tables.setdefault(title, {})[real.name] = scores.dropna()
    for measure, columns in tables.items():
        table = pd.DataFrame(columns).T
        table.loc["mean"] = table.mean()
        header(measure, *table)
        for title, scores in table.iterrows():
            row(title, *(f"{score:.3f}" for score in scores))
        print()


PARTS = {name: functools.partial(report, name) for name in JOBS}
