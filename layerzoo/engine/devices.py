"""Which hardware a job runs on."""

import os
import shutil

import keras

from layerzoo.engine.backends import backend
from layerzoo.errors import LayerzooError
from layerzoo.ops import training_precision


def join_cluster() -> None:
    """Join the other processes of a job, if Keras's variables describe one."""
    names = ("JOB_ADDRESSES", "NUM_PROCESSES", "PROCESS_ID")
    addresses, count, rank = (os.environ.get(f"KERAS_DISTRIBUTION_{name}", "") for name in names)
    if count in ("", "1"):
        return
    if keras.backend.backend() != "jax":
        raise LayerzooError("Only JAX can train across processes. Set KERAS_BACKEND=jax.")
    if not (addresses and count.isdecimal() and rank.isdecimal()):
        raise LayerzooError(
            f"To join a cluster, set all of KERAS_DISTRIBUTION_{', _'.join(names)}."
        )
    backend.join_cluster(addresses.split(",")[0], int(count), int(rank))


def describe() -> str:
    """One line on the device in use, and one on any GPU that is going unused."""
    device, shards = "GPU" if backend.has_gpu() else "CPU", backend.shard_count()
    place = f"{shards} {device}s" if shards > 1 else f"the {device}"
    line = f"Training on {place}, with {keras.backend.backend()} in {training_precision()}."
    if (
        not backend.has_gpu()
        and shutil.which("nvidia-smi")
        and "CUDA_VISIBLE_DEVICES" not in os.environ
    ):
        line += f"\nThe NVIDIA GPU is unused. To enable it: pip install '{backend.GPU_EXTRA}'"
    return line
