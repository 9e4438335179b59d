"""Keeping the state of the process out of layerzoo's arithmetic."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
from typing import Any

import keras
from threadpoolctl import threadpool_limits

from layerzoo.engine.backends import backend
from layerzoo.errors import LayerzooError

FORKED = (
    "This process was forked from one that had already used layerzoo, and TensorFlow and JAX "
    "hang after a fork. Start workers with multiprocessing.get_context('spawn'), or with joblib."
)


class _ProcessSetting(ContextDecorator):
    """A setting that all threads share. The first thread in makes it, and the last one out gives
    the program back its own."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self.owner: int | None = None
        self._setting, self._made = setting, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._made.enter_context(self._setting())
            self.owner, self._users = os.getpid(), self._users + 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._made.close()


@_ProcessSetting
@contextmanager
def _true_float32() -> Iterator[None]:
    floatx, tf32 = keras.config.floatx(), backend.allow_tf32(False)
    keras.config.set_floatx("float32")
    yield
    keras.config.set_floatx(floatx)
    backend.allow_tf32(tf32)


# For small products. NumPy and SciPy each have their own threads, which spin after a call. Where
# calls of the two alternate, or the machine is busy, those threads mostly wait for each other.
one_blas_thread = _ProcessSetting(lambda: threadpool_limits(1, "blas"))


def is_forked() -> bool:
    return _true_float32.owner not in (None, os.getpid())


@contextmanager
def guarded() -> Iterator[None]:
    """Compute in true float32, whatever the program has set. It is also a decorator.

    Keras's `floatx` and dtype policy are set aside. So is TF32, in which a GPU would round products
    to 10 bits and give other codes than a CPU. Running out of memory becomes a message, and a
    forked process is refused. All that the core calls on a layer already runs under this guard.
    """
    if is_forked():
        raise LayerzooError(FORKED)
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        with _true_float32, backend.without_tf32_in_this_thread():
            yield
    except Exception as error:
        in_backend = any(sign in str(error) for sign in backend.OUT_OF_MEMORY)
        if in_backend or isinstance(error, MemoryError):
            place = " on the GPU" if in_backend and backend.has_gpu() else ""
            raise LayerzooError(
                f"The job ran out of memory{place}. "
                "Use fewer units, rows or classes, or smaller batches."
            ) from error
        raise
    finally:
        keras.config.set_dtype_policy(policy)
