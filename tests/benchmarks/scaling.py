"""Large inputs: ten times each size, very wide data, and a file larger than the memory used."""

import tempfile
from pathlib import Path

import numpy as np

import layerzoo as lz
from layerzoo.cli import app
from tests.benchmarks.common import Measured, epoch_seconds, header, images, row

USUAL = {"rows": 10_000, "columns": 200, "units": 100}


def spec_of(layer, units):
    return {"drm": f"drm:k_max={units},dictionary=2000", "pca": f"pca:units={units // 10}"}.get(
        layer, f"{layer}:units={units},epochs=3"
    )


def tenfold():
    """Seconds and GB to fit and transform. The GB are those above the process's before the job."""
    header("Layer", "Usual", *(f"10 × {size}" for size in USUAL))
    rng = np.random.default_rng(0)
    for layer in ("rfn", "rbm", "dae", "drm", "pca"):
        cells = []
        for grown in ("warm-up", None, *USUAL):
            rows, columns, units = (
                size * (10 if name == grown else 1) for name, size in USUAL.items()
            )
            x = rng.random((rows, columns), "float32")
            with Measured() as before:
                pass
            with Measured() as run:
                lz.pretrain_transform(spec_of(layer, units), x)
            cells.append(f"{run.seconds:.1f} s, {run.gigabytes - before.gigabytes:.2f} GB")
        row(layer, *cells[1:])


def wide():
    x = np.random.default_rng(0).normal(size=(200, 20_000))
    header("200 × 20,000", "Seconds", "Peak GB")
    for spec in ("rfn", "rfn:units=1024"):
        with Measured() as run:
            lz.pretrain(spec, x).transform(x)
        row(spec, run.seconds, run.gigabytes)


def larger_than_memory():
    """MNIST sorted by class, with each digit repeated until the file has 10 GB."""
    x, y, _, _ = images()
    x, repeats, spec = x.astype("float32"), 54, "dae:units=256"
    in_memory = lz.pretrain(f"{spec},epochs=4", x)
    in_memory.transform(x)
    with Measured() as encoding:
        in_memory.transform(x)
    rates = len(x) / epoch_seconds(in_memory)[0], len(x) / encoding.seconds
    with tempfile.TemporaryDirectory() as folder:
        path, rows = Path(folder) / "large.npy", repeats * len(x)
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (rows, 784)}
            )
            for digit in range(10):
                file.writelines([x[y == digit].data] * repeats)
        with Measured() as training:
            stack = lz.pretrain(f"{spec},epochs=1", path)
        ref = lz.zoo.publish(stack, "benchmark-large")
        with Measured() as encoding:
            app(["encode", str(ref), str(path), "-o", f"{folder}/codes.npy"], standalone_mode=False)
        lz.zoo.remove(ref)
        header(
            f"{path.stat().st_size / 1e9:.1f} GB",
            "Seconds in all",
            "Rows a second",
            "In memory",
            "Share",
            "Peak GB",
        )
    epoch = stack.provenance.runs[0].curves["seconds"][0]
    for name, run, seconds, rate in zip(
        ("An epoch", "encode"), (training, encoding), (epoch, encoding.seconds), rates, strict=True
    ):
        row(
            name,
            run.seconds,
            round(rows / seconds),
            round(rate),
            f"{rows / seconds / rate:.0%}",
            run.gigabytes,
        )


PARTS = {"wide": wide, "tenfold": tenfold, "disk": larger_than_memory}
