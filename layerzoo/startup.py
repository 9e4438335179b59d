"""Importing Keras late, and without TensorFlow's start-up notices."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

# TensorFlow reads these on import. It leaves oneDNN off on some processors where it helps.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Either backend would otherwise take most of a GPU's memory at once, and leave other jobs none.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def import_with_keras(module: str) -> ModuleType:
    """Import a module that needs Keras."""
    importlib.import_module("keras")
    return importlib.import_module(module)


class _QuietFinder:
    """Finds Keras and TensorFlow as Python would, and silences their import, whoever starts it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in ("keras", "tensorflow") or os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3":
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(loader := spec.loader, SourceFileLoader):
            vars(loader)["exec_module"] = _without_notices()(loader.exec_module)
        return spec


@contextmanager
def _without_notices() -> Iterator[None]:
    """The notices come from C++ before it reads its log level, so only the descriptor can go."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


sys.meta_path.insert(0, _QuietFinder())
