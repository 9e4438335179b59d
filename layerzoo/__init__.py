"""Greedy layer-wise pretraining: from unlabelled data to a versioned, servable encoder.

Names load on first use, because importing Keras takes seconds and fixes its backend.
"""

import importlib
from typing import TYPE_CHECKING, Any

from layerzoo.startup import import_with_keras

_MODULES = ("ops", "options", "testing", "zoo")
_HOMES = {
    "InvertedLists": "inverted_lists",
    "LayerBase": "base",
    "LayerzooError": "errors",
    "PretrainableLayer": "protocol",
    "Profile": "profile",
    "SparseCodes": "sparse",
    "Stack": "models.stack",
    "Tensor": "protocol",
    "TrainingData": "protocol",
    "FineTuned": "models.finetuned",
    "distill": "finetuning.distillation",
    "evaluate": "evaluation",
    "finetune": "finetuning.finetune",
    "plot": "plots",
    "hookimpl": "hooks",
    "layer": "registry",
    "pretrain": "stacker",
    "pretrain_transform": "stacker",
    "read": "data",
    "register": "registry",
    "to_csr": "sparse",
}
_WITHOUT_KERAS = ("LayerzooError", "hookimpl", "read", "zoo")
__all__ = [*_HOMES, *_MODULES]

if TYPE_CHECKING:
    from layerzoo import ops, options, testing, zoo
    from layerzoo.base import LayerBase
    from layerzoo.data import read
    from layerzoo.errors import LayerzooError
    from layerzoo.evaluation import evaluate
    from layerzoo.finetuning.distillation import distill
    from layerzoo.finetuning.finetune import finetune
    from layerzoo.hooks import hookimpl
    from layerzoo.inverted_lists import InvertedLists
    from layerzoo.models.finetuned import FineTuned
    from layerzoo.models.stack import Stack
    from layerzoo.plots import plot
    from layerzoo.profile import Profile
    from layerzoo.protocol import PretrainableLayer, Tensor, TrainingData
    from layerzoo.registry import layer, register
    from layerzoo.sparse import SparseCodes, to_csr
    from layerzoo.stacker import pretrain, pretrain_transform


def __getattr__(name: str) -> Any:
    load = importlib.import_module if name in _WITHOUT_KERAS else import_with_keras
    if name in _MODULES:
        return load(f"layerzoo.{name}")
    if name in _HOMES:
        return getattr(load(f"layerzoo.{_HOMES[name]}"), name)
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("layerzoo")
    raise AttributeError(f"module 'layerzoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
