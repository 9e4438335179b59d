"""What layerzoo does differently on a GPU, with the backend only told that it has one."""

import os
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import layerzoo as lz
from layerzoo.data import Rows
from layerzoo.engine import rowwise
from layerzoo.engine.backends import backend
from layerzoo.engine.feed import Examples, Feed
from tests.helpers import P, python

on_tensorflow = keras.backend.backend() == "tensorflow"


@pytest.fixture
def gpu(monkeypatch):
    """Call it with the bytes of the GPU's memory."""

    def pretend(memory):
        monkeypatch.setattr(backend, "has_gpu", lambda: True)
        monkeypatch.setattr(backend, "has_fast_bfloat16", lambda: False)
        monkeypatch.setattr(backend, "device_memory", lambda: memory)

    return pretend


def test_a_layer_that_fits_the_host_but_not_the_gpu_is_refused(gpu):
    gpu(10**8)
    with pytest.raises(lz.LayerzooError, match=r"GPU has room for 0\.1 GB\. Lower its units"):
        lz.pretrain("rfn:units=3000", P)
    assert lz.pretrain("pca:units=2", P).units() == 2


def test_rows_that_would_crowd_a_gpu_are_streamed(gpu, rng):
    def first_window():
        return next(Feed(Examples(Rows(P)), 16).windows(rng)).data.shape

    gpu(10**9)
    assert first_window() == P.shape
    gpu(4 * P.nbytes)
    assert first_window() == (4, 16, 8)


def test_the_batches_in_flight_fit_on_a_gpu(gpu, monkeypatch):
    gpu(memory := 2**20)
    threads, map_ahead = [], rowwise.map_ahead
    monkeypatch.setattr(rowwise, "map_ahead", lambda *a: threads.append(a[2]) or map_ahead(*a))
    run = rowwise.Rowwise(lambda x: 2 * x, [], working_bytes=4096)
    batches = list(run.batches(Rows(x := np.tile(P, (4, 1))), "doubling"))
    np.testing.assert_array_equal(np.vstack(batches), 2 * x)
    assert threads[0] * 4096 * len(batches[0]) <= memory / 4


@pytest.mark.both_backends
def test_running_out_of_memory_on_a_gpu_is_a_message(gpu):
    gpu(10**9)
    said = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8589934592 bytes."
    with pytest.raises(lz.LayerzooError, match="out of memory on the GPU"), lz.ops.guarded():
        raise RuntimeError(said)


@pytest.mark.both_backends
def test_the_backend_reports_the_memory_of_its_gpu(monkeypatch):
    if on_tensorflow:
        kinds = {"CPU": 1, "GPU": 2**33}
        found = [SimpleNamespace(device_type=k, memory_limit_bytes=v) for k, v in kinds.items()]
        monkeypatch.setattr("tensorflow.compat.v1.Session.list_devices", lambda _: found)
    else:
        found = [SimpleNamespace(memory_stats=lambda: {"bytes_limit": 2**33})]
        monkeypatch.setattr("jax.local_devices", lambda: found)
    assert getattr(backend.device_memory, "__wrapped__", backend.device_memory)() == 2**33


@pytest.mark.both_backends
@pytest.mark.parametrize("own", ["", "--xla_gpu_deterministic_ops=false"])
def test_training_on_a_gpu_adds_in_one_order_unless_the_user_has_chosen(gpu, monkeypatch, own):
    gpu(10**9)
    monkeypatch.setenv("XLA_FLAGS", own)
    if on_tensorflow:
        monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda kind: [kind])
        backend._make_seeds_repeat()
        assert os.environ["XLA_FLAGS"] == (own or "--xla_gpu_deterministic_ops=true")
        return
    given, jit = {}, sys.modules["jax"].jit
    monkeypatch.setattr("jax.jit", lambda f, **options: given.update(options) or jit(f, **options))
    assert backend.compile_training(lambda x: x + 1, 1, False, False)(1) == 2
    assert ("compiler_options" in given) == (not own)


def test_memory_is_taken_as_it_is_needed_unless_the_user_has_chosen(monkeypatch):
    names = ["TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE"]
    monkeypatch.delenv(names[0])
    monkeypatch.setenv(names[1], "true")
    script = f"import os, layerzoo; print(*map(os.environ.get, {names}))"
    assert python("-c", script).stdout == "true true\n"
