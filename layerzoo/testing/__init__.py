"""Checks for the authors of layers."""

from layerzoo.testing.contract import RULES, ContractError, check_layer
from layerzoo.testing.runtime import run_saved_model

__all__ = ["RULES", "ContractError", "check_layer", "run_saved_model"]
