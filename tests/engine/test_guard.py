"""The state of the process changes no result."""

import functools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import keras
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import layerzoo as lz
from layerzoo import limits
from layerzoo.engine.backends import backend
from layerzoo.engine.guard import one_blas_thread
from tests.helpers import P_LABELS, P, fuse_every_job, python
from tests.layers.examples import Sound

on_tensorflow = keras.backend.backend() == "tensorflow"


def every_job():
    stack = lz.pretrain(["rbm:units=6,epochs=2", "rfn:units=5,epochs=2"], P)
    model = lz.finetune(stack, P, P_LABELS, epochs=2, validation=0)
    copy = lz.zoo.load(lz.zoo.publish(model, "m")) if on_tensorflow else model
    return [stack.transform(P), copy.predict(P), stack[0].sample(3, steps=2), np.asarray(model(P))]


@pytest.mark.both_backends
def test_the_precision_that_keras_is_set_to_changes_nothing(request):
    expected = every_job()
    request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    request.addfinalizer(lambda: keras.config.set_floatx("float32"))
    for floatx, policy in (("float32", "mixed_float16"), ("float64", "float64")):
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)
        for found, usual in zip(every_job(), expected, strict=True):
            np.testing.assert_array_equal(found, usual, strict=True)
        assert (keras.config.floatx(), keras.config.dtype_policy().name) == (floatx, policy)


def test_a_stack_works_inside_a_keras_model_of_mixed_precision(
    published, small_stack, digits, request
):
    request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    keras.config.set_dtype_policy("mixed_float16")
    outer, x = keras.Sequential([keras.Input((64,)), lz.zoo.load("digits")]), digits[0][:5]
    np.testing.assert_allclose(outer(x), small_stack.transform(x), atol=1e-5)


def allows_tf32():
    if on_tensorflow:
        return sys.modules["tensorflow"].config.experimental.tensor_float_32_execution_enabled()
    return sys.modules["jax"].config.jax_default_matmul_precision != "highest"


@pytest.mark.both_backends
def test_tf32_is_off_wherever_a_layer_computes_and_on_again_after(monkeypatch):
    seen = []

    def noting(place, function):
        return lambda *arguments: (seen.append((place, allows_tf32())), function(*arguments))[1]

    class Watched(Sound):
        call, pretrain_loss = noting("call", Sound.call), noting("loss", Sound.pretrain_loss)
        pretrain_start, pretrain_end = (noting(at, lambda *_: None) for at in ("start", "end"))

    # TensorFlow reads its switch when a product runs, not when it is traced.
    for name in ("compile_rowwise", "compile_training"):
        compile_ = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda *a, c=compile_, n=name: noting(n, c(*a)))
    stack = lz.pretrain(Watched(), P)
    stack.transform(np.tile(P, (100, 1)))
    lz.finetune(stack, P, P_LABELS, epochs=1).predict(P)
    lz.distill(stack, P, units=[2], epochs=1)
    places = {"call", "loss", "start", "end", "compile_rowwise", "compile_training"}
    assert set(seen) == {(place, False) for place in places}
    assert allows_tf32()


def test_seeds_repeat_in_threads(request):
    def first_weights(seed):
        return lz.pretrain("dae:units=4,epochs=1", P, seed=seed).arrays()["1.encoder.kernel"]

    expected = [first_weights(seed) for seed in range(4)]
    request.addfinalizer(functools.partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(first_weights, range(4))), expected)


FORKING = """
import multiprocessing, numpy, layerzoo as lz
x = numpy.eye(8)
stack = lz.pretrain("pca:units=2", x)
def inherited():
    return stack.transform(x)
with multiprocessing.get_context("fork").Pool(1) as pool:
    for job in ((stack.transform, (x,)), (inherited,), (lz.pretrain, ("pca", x))):
        try:
            pool.apply_async(*job).get(60)
        except lz.LayerzooError as error:
            print(error)
"""


def test_the_programs_blas_threads_are_back_when_the_last_of_two_overlapping_jobs_ends():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), ExitStack() as first, ExitStack() as second:
        first.enter_context(one_blas_thread)
        second.enter_context(one_blas_thread)
        first.close()
        assert threads() == {1}
        second.close()
        assert threads() == {2}


@pytest.mark.slow
def test_a_forked_worker_is_refused_and_does_not_hang():
    assert python("-c", FORKING).stdout.count("get_context('spawn')") == 3


@pytest.mark.skipif(not on_tensorflow, reason="JAX frees its programs")
def test_equal_jobs_share_one_compiled_program_and_others_do_not(monkeypatch):
    fuse_every_job(monkeypatch)

    def train(spec, seed):
        return lz.pretrain(f"dae:units=4,epochs=2{spec}", P, seed=seed).transform(P)

    monkeypatch.setattr(backend, "_programs", {})
    alone = train("", 1)
    monkeypatch.setattr(backend, "_programs", {})
    train("", 0)
    np.testing.assert_array_equal(train("", 1), alone)
    assert len(backend._programs) == 1
    assert not np.array_equal(train(",level=0.3", 1), alone)


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_containers_limit_on_memory_is_seen(tmp_path, monkeypatch, membership, file):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("200000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    with pytest.raises(lz.LayerzooError, match=r"may use 0\.2 GB"):
        lz.pretrain("rfn:units=5000", P)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps to the limit")
def test_ulimit_is_seen():
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9));"
        "from layerzoo.limits import check_memory; check_memory(1e9, 'It', '')"
    )
    assert "needs about 1.0 GB" in python("-c", script, check=False).stderr


def test_running_out_of_memory_is_a_message():
    class Greedy(Sound):
        def pretrain_start(self, data):
            np.empty(2**58, "uint8")

    with pytest.raises(lz.LayerzooError, match="ran out of memory"):
        lz.pretrain(Greedy(), P)
