"""What this processor can do."""

import functools
from pathlib import Path


@functools.cache
def cpu_has(flag: str) -> bool:
    """Whether Linux lists this flag for the processor. False on other systems."""
    listing = Path("/proc/cpuinfo")
    return listing.exists() and flag in listing.read_text().split()
