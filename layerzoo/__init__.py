"""Greedy layer-wise pretraining: from unlabelled data to a versioned, servable encoder.

Names load on first use, because importing Keras takes seconds and fixes its backend.
"""

import importlib
from typing import TYPE_CHECKING, Any

from layerzoo import migrations  # Pickles need it before they import anything else.
from layerzoo.startup import import_with_keras

_MODULES = ("ops", "options", "testing", "zoo")
_HOMES = {
    "Hints": "layers.hints",
    "InvertedLists": "layers.inverted_lists",
    "LayerBase": "layers.base",
    "LayerzooError": "errors",
    "PretrainableLayer": "layers.protocol",
    "Profile": "profile",
    "SparseBatch": "layers.sparse_batch",
    "SparseCodes": "layers.sparse",
    "Stack": "models.stack",
    "Tensor": "layers.protocol",
    "TrainingData": "layers.protocol",
    "FineTuned": "models.finetuned",
    "cluster": "training.clustering",
    "compare": "analysis.comparing",
    "distill": "training.distillation",
    "evaluate": "analysis.evaluation",
    "explain": "analysis.explaining",
    "finetune": "training.finetune",
    "plot": "analysis.plots",
    "hookimpl": "layers.hooks",
    "layer": "layers.registry",
    "pretrain": "training.stacker",
    "pretrain_transform": "training.stacker",
    "read": "data",
    "register": "layers.registry",
    "to_csr": "layers.sparse",
}
_WITHOUT_KERAS = ("LayerzooError", "hookimpl", "read", "zoo")
__all__ = [*_HOMES, *_MODULES]

if TYPE_CHECKING:
    from layerzoo import ops, options, testing, zoo
    from layerzoo.analysis.comparing import compare
    from layerzoo.analysis.evaluation import evaluate
    from layerzoo.analysis.explaining import explain
    from layerzoo.analysis.plots import plot
    from layerzoo.data import read
    from layerzoo.errors import LayerzooError
    from layerzoo.layers.base import LayerBase
    from layerzoo.layers.hints import Hints
    from layerzoo.layers.hooks import hookimpl
    from layerzoo.layers.inverted_lists import InvertedLists
    from layerzoo.layers.protocol import PretrainableLayer, Tensor, TrainingData
    from layerzoo.layers.registry import layer, register
    from layerzoo.layers.sparse import SparseCodes, to_csr
    from layerzoo.layers.sparse_batch import SparseBatch
    from layerzoo.models.finetuned import FineTuned
    from layerzoo.models.stack import Stack
    from layerzoo.profile import Profile
    from layerzoo.training.clustering import cluster
    from layerzoo.training.distillation import distill
    from layerzoo.training.finetune import finetune
    from layerzoo.training.stacker import pretrain, pretrain_transform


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
