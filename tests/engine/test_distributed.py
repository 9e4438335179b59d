"""Two real JAX processes, joined on loopback."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

import layerzoo as lz
from layerzoo.zoo.store import Store
from tests.helpers import free_port, python

pytestmark = pytest.mark.slow


@pytest.fixture
def launch():
    processes = []

    def start(*layers):
        cluster = {
            "KERAS_BACKEND": "jax",
            "JAX_PLATFORMS": "cpu",
            "KERAS_DISTRIBUTION_JOB_ADDRESSES": f"127.0.0.1:{(port := free_port())}",
            "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
            "KERAS_DISTRIBUTION_NUM_PROCESSES": "2",
        }
        environment = {
            name: text for name, text in os.environ.items() if not name.lower().endswith("_proxy")
        } | cluster
        for rank in "01":
            command = [
                sys.executable,
                "-m",
                "layerzoo",
                "pretrain",
                "digits",
                *layers,
                "--name",
                "both",
            ]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            processes.append(
                subprocess.Popen(
                    command, env=environment | {"KERAS_DISTRIBUTION_PROCESS_ID": rank}, **options
                )
            )
        return processes

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_two_processes_match_one_and_publish_once(launch, home):
    layers = ["rfn:units=16,batch_size=600,epochs=4", "dae:units=8,epochs=2"]
    processes = launch(*layers)
    outputs = [process.communicate(timeout=240)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert ["both@1" in output for output in outputs] == [True, False]
    python("-m", "layerzoo", "pretrain", "digits", *layers, "--name", "one", KERAS_BACKEND="jax")
    assert Store(home).versions("both") == [1]
    np.testing.assert_allclose(
        *(lz.zoo.load(name).transform("digits") for name in ("both", "one")), atol=2e-3
    )


def test_if_one_dies_the_other_fails_and_nothing_is_published(launch, home):
    chief, worker = launch("dae:units=8,epochs=1000000")
    deadline = time.monotonic() + 120
    while not list(home.glob(".checkpoints/[!.]*")):
        assert chief.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.1)
    worker.kill()
    assert chief.wait(200) != 0
    assert not Store(home).versions("both")
