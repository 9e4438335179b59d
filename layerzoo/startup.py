"""Importing Keras late, and without TensorFlow's start-up notices."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

# TensorFlow reads these on import. It leaves oneDNN off on some processors where it helps.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Either backend would otherwise take most of a GPU's memory at once, and leave other jobs none.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def import_with_keras(module: str) -> ModuleType:
    """Import a module that needs Keras."""
    if "keras" not in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        # The notices come from C++ before it reads its log level, so only the descriptor can go.
        saved = os.dup(2)
        try:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), 2)
            importlib.import_module("keras")
        finally:
            os.dup2(saved, 2)
            os.close(saved)
    return importlib.import_module(module)
