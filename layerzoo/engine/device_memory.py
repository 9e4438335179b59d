"""How a GPU's memory is shared out among a layer, its data and the batches in flight."""

from layerzoo.engine.backends import backend
from layerzoo.errors import LayerzooError

# Training data may stay on the device in this share, and a batch of `transform` may work in it.
# Two batches run at once, so most of the memory is always left for the weights.
_SHARE_FOR_ROWS = 1 / 8


def room_for_rows(wanted: int) -> int:
    """`wanted` bytes, or fewer on a small GPU."""
    if not backend.has_gpu():
        return wanted
    return int(min(wanted, _SHARE_FOR_ROWS * backend.device_memory()))


def check_device_memory(needed: float, what: str, repair: str) -> None:
    """Refuse a job whose weights and steps would not fit on the GPU beside its rows."""
    if backend.has_gpu() and needed > (free := (1 - _SHARE_FOR_ROWS) * backend.device_memory()):
        raise LayerzooError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and the GPU has room for "
            f"{free / 1e9:,.1f} GB. {repair} Or set CUDA_VISIBLE_DEVICES=-1 to use the CPU."
        )
