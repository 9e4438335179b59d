"""The few operations that `keras.ops` lacks. Only this package and `export` name a backend."""

from types import ModuleType

import keras

from layerzoo.errors import LayerzooError

backend: ModuleType

if keras.backend.backend() == "tensorflow":
    from layerzoo.engine.backends import tensorflow as backend
elif keras.backend.backend() == "jax":
    from layerzoo.engine.backends import jax as backend
else:
    raise LayerzooError(
        f"layerzoo cannot run on Keras's {keras.backend.backend()} backend. "
        "Set KERAS_BACKEND to tensorflow or jax."
    )

__all__ = ["backend"]
