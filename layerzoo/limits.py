"""The sizes past which a job is refused before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from layerzoo.errors import LayerzooError

MAX_COLUMNS = 4_000_000
MAX_UNITS = 1_000_000

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def check_columns(columns: int, source: str) -> None:
    if columns > MAX_COLUMNS:
        raise LayerzooError(
            f"{source} has {columns:,} values in a row, and the limit is {MAX_COLUMNS:,}. "
            "Keep fewer columns, or shrink the images."
        )


def check_memory(needed: float, what: str, repair: str) -> None:
    allowed = min([psutil.virtual_memory().total, *_container_limits(), *_address_space_left()])
    if needed > allowed:
        raise LayerzooError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, "
            f"and this process may use {allowed / 1e9:,.1f} GB. {repair}"
        )


def _container_limits() -> Iterator[int]:
    """The limits of this process's Linux control group and its parents, in either version."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for folder in (group, *group.parents):
            for file in (folder / "memory.max", "memory" / folder / "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # There is no such group, or no limit.
                    yield int((_GROUPS / file).read_text())


def _address_space_left() -> Iterator[int]:
    """What `ulimit -v` still allows."""
    process = psutil.Process()
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        yield max(0, limit - process.memory_info().vms)
