"""Rectified factor networks, and factor analysis."""

import layerzoo as lz
from layerzoo_rfn.rfn import RFN, FactorAnalysis

__all__ = ["RFN", "FactorAnalysis"]


@lz.hookimpl
def layerzoo_layers() -> dict[str, type]:
    return {"rfn": RFN, "fa": FactorAnalysis}
