"""Raw counts of words and genes, beside scikit-learn on its usual preparation."""

import os
import tempfile
import warnings
import zipfile

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.decomposition import NMF, PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

import layerzoo as lz
from layerzoo.cli import app
from tests.benchmarks import real_sets
from tests.benchmarks.common import PICTURES, Measured, alone, header, row

SETS = ("pbmc_facs", "newsgroups20")


def load(name):
    labels = pd.read_csv(real_sets.folder() / f"{name}_labels.csv").iloc[:, 0].to_numpy(str)
    return scipy.sparse.load_npz(real_sets.folder() / f"{name}.npz").tocsr(), labels


def prepared(name, x):
    if name.startswith("pbmc"):
        return (normalize(x.astype("float64"), "l1") * 1e4).log1p()
    return TfidfTransformer(sublinear_tf=True).fit_transform(x)


def fit_and_transform(name, method):
    x, peers = load(name)[0], {"NMF": NMF, "TruncatedSVD": TruncatedSVD}
    assert lz.pretrain  # Keras's import is not timed, and nor is scikit-learn's.
    with Measured() as measured, warnings.catch_warnings(action="ignore"):
        if method in peers:
            peers[method](100, random_state=0).fit_transform(prepared(name, x))
        else:
            lz.pretrain_transform(f"{method}:units=100", x)
    return measured.seconds, measured.gigabytes


def speed():
    header("Data", "Layer", "Seconds", "Peer", "Its seconds", "Ratio", "Peak GB")
    for name in SETS:
        for ours, peer in (("rfn", "NMF"), ("pca", "TruncatedSVD")):
            (seconds, peak), (theirs, _) = (alone(fit_and_transform, name, m) for m in (ours, peer))
            row(name, ours, seconds, peer, theirs, theirs / seconds, peak)


def accuracy(codes, labels):
    """On a quarter of the rows. The penalty is chosen by cross-validation on the others."""
    codes = (codes - codes.mean(axis=0)) / np.sqrt(codes.var(axis=0).sum())
    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 4])
    search = GridSearchCV(LogisticRegression(max_iter=300), {"alpha": [1, 0.1, 0.01]}, cv=3)
    with warnings.catch_warnings(action="ignore"):
        return search.fit(codes[train], labels[train]).score(codes[test], labels[test])


def quality():
    header("Data", "RFN", "LSA or PCA", "Zeros", "Largest correlation with depth")
    for name in SETS:
        x, labels = load(name)
        _, codes = lz.pretrain_transform("rfn:units=100", x)
        if name.startswith("pbmc"):
            usual = PCA(50, random_state=0).fit_transform(prepared(name, x))
        else:
            usual = normalize(TruncatedSVD(100, random_state=0).fit_transform(prepared(name, x)))
        depth = np.abs(np.corrcoef(codes.T, np.ravel(x.sum(axis=1)))[-1, :-1]).max()
        scores = accuracy(codes, labels), accuracy(usual, labels)
        row(name, *scores, float((codes == 0).mean()), float(depth))


def units():
    for name in SETS:
        (x, labels), names = load(name), real_sets.folder() / f"{name}_features.csv"
        stack = lz.pretrain("rfn:units=100", x, names=names)
        print(found := lz.explain(stack, x, labels, columns=6), end="\n\n")
        if name.startswith("pbmc"):
            found.save(PICTURES / "cell-units.png")


def write_counts(path, rows, columns=30_000, filled=600, block=10_000):
    """A file that `scipy.sparse.load_npz` would read, written without holding the matrix."""
    rng, stride = np.random.default_rng(0), columns // filled
    lists = {
        "indices": lambda: (
            np.arange(0, columns, stride) + rng.integers(stride, size=(block, filled))
        ),
        "data": lambda: rng.geometric(0.6, (block, filled)),
    }
    np.savez(path, format=b"csr", shape=[rows, columns], indptr=np.arange(rows + 1) * filled)
    with zipfile.ZipFile(path, "a") as archive:
        for name, draw in lists.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                layout = {"descr": "<i4", "fortran_order": False, "shape": (rows * filled,)}
                np.lib.format.write_array_header_1_0(file, layout)
                for _ in range(rows // block):
                    file.write(draw().astype("<i4").data)


def command(folder, *arguments):
    os.environ["LAYERZOO_HOME"] = f"{folder}/zoo"
    assert lz.pretrain
    with Measured() as measured:
        app(list(arguments), standalone_mode=False)
    return measured.seconds, measured.gigabytes


def million():
    header("Rows", "pretrain, seconds", "Peak GB", "encode, seconds", "Peak GB")
    for rows in (250_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write_counts(file := f"{folder}/counts.npz", rows)
            training = alone(command, folder, "pretrain", file, "rfn:units=100", "--name", "m")
            encoding = alone(command, folder, "encode", "m", file, "-o", f"{folder}/codes.npy")
            row(f"{rows:,}", *training, *encoding)


PARTS = {"speed": speed, "quality": quality, "units": units, "million": million}
