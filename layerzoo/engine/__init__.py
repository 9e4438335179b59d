"""Compiles steps and runs them: many to a call, on data that stays on the device."""

from layerzoo.engine.checkpoint import Checkpoint
from layerzoo.engine.feed import Examples
from layerzoo.engine.gradients import Descent, variables_used
from layerzoo.engine.rowwise import Rowwise
from layerzoo.engine.trainer import Trainer

__all__ = ["Checkpoint", "Descent", "Examples", "Rowwise", "Trainer", "variables_used"]
