import argparse
import os
import platform
import sys

NAMES = (
    "rfn",
    "rbm",
    "dae",
    "drm",
    "features",
    "maps",
    "scoreboard",
    "uses",
    "finetune",
    "table1",
    "figure2",
    "tables",
    "counts",
    "images",
    "interfaces",
    "scaling",
    "serving",
    "gpu",
)

parser = argparse.ArgumentParser(
    prog="python -m tests.benchmarks", description="Print measurements as Markdown."
)
parser.add_argument("name", choices=NAMES)
parser.add_argument("parts", nargs="*", help="Which parts to run. By default all.")
arguments = parser.parse_args()

# These pin a peer's BLAS to an older, slower kernel.
if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & os.environ.keys():
    sys.exit("Unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE first.")

from layerzoo.startup import import_with_keras  # noqa: E402

module = import_with_keras(f"tests.benchmarks.{arguments.name}")
for part in set(arguments.parts) - module.PARTS.keys():
    parser.error(f"{arguments.name} has no part {part}. Choose from: {', '.join(module.PARTS)}")
print(
    f"{platform.machine()}, {os.cpu_count()} cores. "
    f"{import_with_keras('layerzoo.engine.devices').describe()}"
)
for part in arguments.parts or module.PARTS:
    print(f"\n## {arguments.name} {part}\n", flush=True)
    module.PARTS[part]()
