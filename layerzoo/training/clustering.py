"""Finding clusters, as a classifier that labels any row with its own."""

import time
import warnings
from typing import Any

import msgspec
import numpy as np
import scipy.sparse
import scipy.spatial
from scipy.cluster import hierarchy
from sklearn import decomposition, exceptions, mixture

from layerzoo.data import read
from layerzoo.data.summary import summarise
from layerzoo.engine.guard import guarded
from layerzoo.errors import LayerzooError
from layerzoo.models.finetuned import FineTuned, encoder_of
from layerzoo.models.lineage import commands_for, parent_of
from layerzoo.options import Count, Natural, check_value
from layerzoo.records import CLUSTER, DATA, Head, Provenance, Run
from layerzoo.training.stacker import pretrain
from layerzoo.zoo.publishing import as_model, is_trained

# In ten dimensions clusters need not touch, and more landmarks draw their borders more finely.
_USUAL_STACK = "map:components=10,gaps=2,landmarks=100000"
# The mixture is fitted to a sample, with at least this many rows for each cluster.
_SAMPLE_ROWS, _ROWS_A_CLUSTER, _MOST_CLUSTERS = 20_000, 20, 1000
_MOST_AXES, _STARTS = 32, 5
# The number of clusters is sought up to this, on a smaller sample.
_MOST_FOUND, _SILHOUETTE_ROWS = 100, 3000
# Kaufman and Rousseeuw see no substantial structure below this mean silhouette.
_LEAST_SILHOUETTE = 0.25
# One cluster beside a few stray rows has a high silhouette, but is no grouping.
_SMALLEST_GROUP = 5


@guarded()
def cluster(
    x: Any,
    clusters: int | None = None,
    *,
    stack: Any = None,
    seed: int = 0,
    **reading: Any,
) -> FineTuned:
    """Group the rows. The result is a classifier whose classes are 0, 1, … from the largest down.

    Gaussians of one shape are fitted to the rows' codes. The head gives each one's probability.

    Args:
        clusters: How many to find. By default the number that sets them most clearly apart, which
            is 1 if none does.
        stack: What gives the codes: a trained model, its name in the zoo, or layers or
            a recipe to pretrain on `x`. By default a map in ten dimensions.
        reading: The options of `lz.read`. Labels are never learnt from.

    >>> cluster("digits", clusters=10).classes
    array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9])
    """
    clusters = check_value("number of clusters", clusters, Count | None)
    seed = check_value("seed", seed, Natural)
    given = as_model(stack) if is_trained(stack) else None
    dataset = given.read(x, **reading) if given else read(x, **reading)
    if clusters and clusters > (most := min(len(dataset.rows), _MOST_CLUSTERS)):
        raise LayerzooError(
            f"Cannot find {clusters:,} clusters in {len(dataset.rows):,} rows. Ask for at most "
            f"{most:,}."
        )
    body = encoder_of(
        given or pretrain(_USUAL_STACK if stack is None else stack, dataset, seed=seed)
    )

    start, order = time.perf_counter(), np.random.default_rng(seed).permutation(len(dataset.rows))
    codes = body.transform(
        dataset.subset(order[: max(_SAMPLE_ROWS, _ROWS_A_CLUSTER * (clusters or 0))])
    )
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        kernel, bias = _solve(codes, clusters, seed % 2**32)

    head = Head("classify", len(bias), list(range(len(bias))), names=[CLUSTER])
    runs = [*body.provenance.runs, Run("clustering", round(time.perf_counter() - start, 2), {})]
    fingerprint = body.provenance.fingerprint
    if given:
        fingerprint = summarise(body.rows_of(dataset), dataset.name, dataset.names).fingerprint
    options = {
        "clusters": clusters,
        "stack": given or (None if stack is None else body),
        "seed": seed,
    }
    model = FineTuned(
        msgspec.structs.replace(body.architecture, head=head),
        Provenance(
            *(dataset.name, len(order), fingerprint, seed, runs, given and parent_of(given)),
            commands=commands_for("cluster", [DATA], dataset.reading, **options),
        ),
        [stage.copy() for stage in body.stages] if given else body.stages,
    )
    model.kernel.assign(kernel)
    model.bias.assign(bias)
    return model


def _solve(codes: Any, clusters: int | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias whose softmax is each cluster's probability."""
    mean, axes = _principal_axes(codes, seed)
    points = codes @ axes - mean @ axes
    distinct = len(np.unique(points.astype("float32"), axis=0))
    if clusters and clusters > distinct:
        raise LayerzooError(
            f"Cannot find {clusters:,} clusters, since the rows have only {distinct:,} different "
            "codes. Ask for fewer."
        )
    starts: dict[str, Any] = {"n_init": _STARTS}
    if clusters is None:
        starts = {"means_init": _clearest_centres(points[:_SILHOUETTE_ROWS])}
        clusters = len(starts["means_init"])
    if clusters == 1:
        return np.zeros((len(axes), 1)), np.zeros(1)
    fitted = mixture.GaussianMixture(clusters, covariance_type="tied", random_state=seed, **starts)
    fitted.fit(points)
    # With one covariance for all, the terms in x² cancel, and the logits are linear.
    largest_first = np.argsort(-fitted.weights_, kind="stable")
    centres, shares = fitted.means_[largest_first], fitted.weights_[largest_first]
    slopes = fitted.precisions_ @ centres.T
    kernel = axes @ slopes
    return kernel, np.log(shares) - (centres.T * slopes).sum(axis=0) / 2 - mean @ kernel


def _principal_axes(codes: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a matrix that takes the codes to a few columns of total variance 1."""
    rows, columns = codes.shape
    mean = np.ravel(codes.mean(axis=0, dtype="float64"))
    if columns <= _MOST_AXES:
        axes = np.eye(columns)
    elif rows <= _MOST_AXES:
        dense = codes.toarray() if scipy.sparse.issparse(codes) else codes
        axes = np.linalg.svd(dense - mean, full_matrices=False)[2].T
    else:
        axes = decomposition.PCA(_MOST_AXES, random_state=seed).fit(codes).components_.T
    axes = axes.astype("float64")
    return mean, axes / (np.sqrt((codes @ axes).var(axis=0).sum()) or 1)


def _clearest_centres(points: np.ndarray) -> np.ndarray:
    """The centres of the grouping with the highest mean silhouette, among the cuts of two trees.

    Ward's tree parts large clusters that touch, and that of average linkage small ones far off.
    """
    gaps = scipy.spatial.distance.pdist(points)
    distances = scipy.spatial.distance.squareform(gaps.astype("float32"))
    best, clearest = _LEAST_SILHOUETTE, np.zeros(len(points))
    for method in ("ward", "average") if gaps.any() else ():
        tree = hierarchy.linkage(gaps, method)
        for count in range(2, min(_MOST_FOUND, len(points) // 2) + 1):
            labels = hierarchy.fcluster(tree, count, "maxclust")
            sizes = np.bincount(labels)[1:]
            has_groups = (sizes >= min(_SMALLEST_GROUP, len(points) // 4)).sum() > 1
            if has_groups and (score := _silhouette(distances, labels)) > best:
                best, clearest = score, labels
    return np.array([points[clearest == label].mean(axis=0) for label in np.unique(clearest)])


def _silhouette(distances: np.ndarray, labels: np.ndarray) -> float:
    """scikit-learn's, as one product, which is many times as fast."""
    found, labels = np.unique(labels, return_inverse=True)
    members = (labels[:, None] == np.arange(len(found))).astype("float32")
    sizes, sums, rows = members.sum(axis=0), distances @ members, np.arange(len(labels))
    own = sums[rows, labels] / np.maximum(sizes[labels] - 1, 1)
    other = np.where(members > 0, np.inf, sums / sizes).min(axis=1)
    return float(np.mean((sizes[labels] > 1) * (other - own) / np.maximum(own, other)))
