import hashlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

ROOT = Path(__file__).parent.parent

FAMILIES = ["rfn", "rbm", "dae", "drm", "pca"]

# Four patterns, sixteen times each.
P = np.repeat(
    [[int(bit) for bit in row] for row in ("11110000", "00001111", "11001100", "00110011")],
    16,
    axis=0,
).astype("float32")
P_LABELS = np.repeat(np.arange(4), 16)


def dense(codes):
    return codes.toarray() if scipy.sparse.issparse(codes) else codes


def rows_of(source, **options):
    import layerzoo as lz

    return lz.read(source, **options).rows.dense(slice(None))


def blobs(sizes, columns=30, apart=3):
    """Round groups of these sizes, and each row's group."""
    rng, y = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    return apart * rng.normal(size=(len(sizes), columns))[y] + rng.normal(size=(len(y), columns)), y


def purity(points, y, neighbours=5):
    """The share of all rows' nearest neighbours that are of the row's own group."""
    near = NearestNeighbors(n_neighbors=neighbours).fit(points).kneighbors(return_distance=False)
    return (y[near] == y[:, None]).mean()


def probe(train, train_labels, test=None, test_labels=None, standardise=False):
    """The accuracy of logistic regression."""
    model = make_pipeline(
        StandardScaler(with_std=standardise), LogisticRegression(max_iter=500)
    ).fit(dense(train), train_labels)
    return (
        model.score(dense(train), train_labels)
        if test is None
        else model.score(dense(test), test_labels)
    )


def python(*arguments, check=True, **environment):
    """Run Python in a new process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
    return done


def built(layer, columns, rows=100):
    """A layer with fresh weights, outside any stack."""
    import layerzoo as lz

    layer.input_profile = lz.Profile(rows, columns)
    layer.build((None, columns))
    return layer


def value(variable):
    return np.asarray(variable, "float64")


def forge(version, change):
    """Change a manifest as a stranger could: with its checksum kept right."""
    manifest = json.loads((version / "manifest.json").read_text())
    change(manifest)
    (version / "manifest.json").write_bytes(content := json.dumps(manifest).encode())
    (version / "manifest.sha256").write_text(
        f"{hashlib.sha256(content).hexdigest()}  manifest.json\n"
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fuse_every_job(monkeypatch):
    """Make TensorFlow use XLA, as it does for long jobs on a processor without bfloat16."""
    from layerzoo.engine import trainer

    monkeypatch.setattr(trainer, "_LONG_JOB_STEPS", 0)
    monkeypatch.setattr(trainer.backend, "has_fast_bfloat16", lambda: False)


def topics(rows=300, columns=600, seed=0):
    """Sparse counts whose rows differ twentyfold in depth, and the topic of each row. Topic k has
    the columns from 20 k to 20 k + 19 to itself."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 4
    rates = np.where(np.arange(columns) // 20 == labels[:, None], 0.6, 0.02)
    depths = np.exp(rng.uniform(-1, 2, (rows, 1))) / 2
    return scipy.sparse.csr_array(rng.poisson(rates * depths).astype("float32")), labels
