"""The sizes past which a job is refused before it starts."""

import psutil

from layerzoo.errors import LayerzooError

MAX_COLUMNS = 4_000_000
MAX_UNITS = 1_000_000


def check_columns(columns: int, source: str) -> None:
    if columns > MAX_COLUMNS:
        raise LayerzooError(
            f"{source} has {columns:,} values in a row, and the limit is {MAX_COLUMNS:,}. "
            "Keep fewer columns, or shrink the images."
        )


def check_memory(needed: float, what: str, repair: str) -> None:
    present = psutil.virtual_memory().total
    if needed > present:
        raise LayerzooError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, "
            f"and this machine has {present / 1e9:,.1f} GB. {repair}"
        )
