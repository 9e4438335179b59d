"""What the embedded engine does beyond the protocol: batching, following the zoo, and stopping."""

import asyncio
import itertools
import json
import socket
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

import layerzoo as lz
from layerzoo import serving
from layerzoo.serving.embedded import json_format, rpc
from layerzoo.serving.embedded.engine import Engine, Target
from layerzoo.serving.embedded.limits import MOST_QUEUED_REQUESTS
from layerzoo.serving.embedded.refusal import Refusal
from tests.serving.helpers import RECORD, ask, predict_request, publish_by_hand, server_of


@pytest.fixture
def engine():
    publish_by_hand("m")
    lz.zoo.alias("m@1", "stable")
    return Engine(serving.select(["m"]))


def at_once(engine, requests, decode=json_format.decode):
    """The answer or the refusal for each of some requests that arrive together."""

    async def one(inputs):
        return await engine.predict(engine.find(Target("m")), "", inputs, decode)

    async def all_of_them():
        return await asyncio.gather(*map(one, requests), return_exceptions=True)

    return asyncio.run(all_of_them())


def columns(rows=1, **cells):
    return {name: [cell] * rows for name, cell in (RECORD | cells).items()}


def test_requests_that_wait_together_are_one_batch(engine):
    answers = at_once(engine, [columns(rows, Age=rows) for rows in (1, 3, 0, 2)])
    assert [list(answer["product"]) for answer in answers] == [[2], [6, 6, 6], [], [4, 4]]
    assert {size for answer in answers for size in answer["batch"]} == {6}


def test_a_bad_request_fails_no_other_in_its_batch(engine):
    bad = {3: columns(joined="May"), 4: columns(Age=np.inf), 9: columns() | {"Age": [1, 2]}}
    answers = at_once(engine, [bad.get(age, columns(Age=age)) for age in range(12)])
    for age, answer in enumerate(answers):
        if age in bad:
            assert answer.code == grpc.StatusCode.INVALID_ARGUMENT
        else:
            assert answer["product"] == [2 * age]


def test_a_full_queue_refuses_and_recovers(engine, monkeypatch):
    *answers, refusal = at_once(engine, [columns()] * (MOST_QUEUED_REQUESTS + 1))
    assert refusal.code == grpc.StatusCode.UNAVAILABLE
    assert all(answer["product"] == [79] for answer in answers)
    monkeypatch.setattr("layerzoo.serving.embedded.batching.MOST_QUEUED_BYTES", 1000)
    answer, refusal = at_once(engine, [columns(**{"Café owner": "x" * 1000}), columns()])
    assert (answer["product"], refusal.code) == ([79], grpc.StatusCode.UNAVAILABLE)


def test_an_answer_too_large_for_memory_is_refused(engine, monkeypatch):
    monkeypatch.setattr("layerzoo.serving.embedded.version.MOST_ANSWER_VALUES", 30)
    answer, refusal = at_once(Engine(serving.select(["m"])), [columns(10), columns(11)])
    assert len(answer["product"]) == 10
    assert "at most 10 rows" in str(refusal)


def test_the_zoo_is_followed_past_damage(engine, home, capsys):
    def after_a_look():
        for _ in range(2):
            engine.followers["m"].refresh()
        numbers = [engine.find(Target("m", label=label)).ref.version for label in (None, "stable")]
        return numbers, capsys.readouterr().err

    first = weakref.ref(engine.find(Target("m")))
    capsys.readouterr()
    lz.zoo.push(second := publish_by_hand("m"), "team")
    (lz.zoo.path(second) / "saved_model.pb").unlink()
    lz.zoo.alias(second, "stable")
    publish_by_hand("m", harm=lambda folder: (folder / "saved_model.pb").write_bytes(b"x"))
    numbers, log = after_a_look()
    assert (numbers, log.count("m@2 is damaged"), log.count("m@3 does not run")) == ([1, 1], 1, 1)

    lz.zoo.pull(second, "team")
    assert after_a_look() == ([2, 2], "Loaded m@2 (stable).\n")
    assert first() is None

    (home / "m/index.json").write_text("")
    numbers, log = after_a_look()
    assert (numbers, log.count("index.json is damaged")) == ([2, 2], 1)


def test_a_version_stays_and_an_alias_is_followed(engine):
    engines = [Engine(serving.select([ref])) for ref in ("m@1", "m@stable")]
    lz.zoo.alias(publish_by_hand("m"), "stable")
    publish_by_hand("m")
    for each in engines:
        each.followers["m"].refresh()
    assert [each.find(Target("m")).ref.version for each in engines] == [1, 2]


KEYS = st.sampled_from(["instances", "inputs", "signature_name", "b64", *RECORD])
CELLS = (
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.sampled_from([10**400, "", "\ud800", "2020-01-31", "AAAA", "wait"])
    | st.text(max_size=3)
)
VALUES = st.recursive(
    CELLS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)
)
NEARLY_RIGHT = st.dictionaries(st.sampled_from(list(RECORD)), CELLS | VALUES, max_size=1).map(
    lambda cells: {"instances": [RECORD, RECORD | cells]}
)
WHOLE = json.dumps({"instances": [RECORD]}).encode()
BODIES = (NEARLY_RIGHT | st.dictionaries(KEYS, VALUES, max_size=2)).map(
    lambda request: json.dumps(request).encode()
) | st.builds(
    lambda at, junk: WHOLE[:at] + junk + WHOLE[at + 1 :],
    st.integers(0, len(WHOLE)),
    st.binary(max_size=3),
)


@settings(max_examples=400)
@given(BODIES)
def test_any_body_is_refused_or_answered_rightly(engine, body):
    with suppress(Refusal):
        request = json_format.parse(body)
        (answer,) = at_once(engine, [json_format.columns(request, RECORD)])
        if isinstance(answer, Exception):
            raise answer
        sent = json.loads(body.decode("utf-8-sig"))
        ages = sent["inputs"]["Age"] if "inputs" in sent else [r["Age"] for r in sent["instances"]]
        assert {type(age) for age in ages} <= {int, float}
        found = json.loads(json_format.encode(answer, by_row=False))["outputs"]["product"]
        np.testing.assert_equal(found, [2 * float(age) for age in ages])


SIZES = st.sampled_from([-1, 0, 1, 2, 2**31, 2**62])
TENSORS = st.builds(
    TensorProto,
    dtype=st.sampled_from(["DT_DOUBLE", "DT_STRING", "DT_INVALID", 999]),
    tensor_shape=st.lists(SIZES, max_size=3).map(lambda s: {"dim": [{"size": n} for n in s]}),
    tensor_content=st.sampled_from([b"", b"1", bytes(8)]),
    double_val=st.lists(st.floats(), max_size=3),
    string_val=st.lists(st.binary(max_size=2), max_size=3),
)


@settings(max_examples=200)
@given(st.sampled_from(list(RECORD)), TENSORS)
def test_any_tensor_is_refused_or_answered(engine, name, tensor):
    inputs = dict(predict_request("m", columns()).inputs) | {name: tensor}
    (answer,) = at_once(engine, [inputs], decode=rpc.decode)
    assert isinstance(answer, Refusal) or len(answer["product"]) == 1


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stub(server):
    direct = [("grpc.enable_http_proxy", 0)]
    return PredictionServiceStub(grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", direct))


@pytest.mark.slow
def test_an_alias_moves_twenty_times_under_load_and_no_request_fails():
    """Version N multiplies by N. The alias goes to new versions, and back to unloaded ones."""
    lz.zoo.alias(publish_by_hand("m", 1), "stable")
    server, done = server_of("m", engine="embedded"), threading.Event()

    def over_rest(age):
        status, reply = ask(server, "m/labels/stable:predict", {"inputs": columns(Age=age)})
        assert status == 200, reply
        return reply["outputs"]["product"][0] / age

    def over_grpc(age):
        request = predict_request("m", columns(Age=age), version_label="stable")
        return service.Predict(request).outputs["product"].double_val[0] / age

    def client(number):
        asks, seen = (over_rest, over_grpc)[number % 2], set()
        while not done.is_set():
            seen.add(asks(number + 1.0))
        return seen

    with server.running(), ThreadPoolExecutor(16) as pool:
        service = stub(server)
        clients = [pool.submit(client, number) for number in range(16)]
        try:
            for version in itertools.chain(range(2, 12), range(1, 11)):
                if version > lz.zoo.verify("m").version:
                    publish_by_hand("m", version)
                lz.zoo.alias(f"m@{version}", "stable")
                until(lambda version=version: over_rest(1) == version)
        finally:
            done.set()
        assert set().union(*(client.result() for client in clients)) == set(range(1, 12))


@pytest.mark.slow
def test_sigterm_lets_begun_requests_finish():
    publish_by_hand("m")
    server = server_of("m", engine="embedded")

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port))

    with server.running() as process, socket.create_connection(("127.0.0.1", server.port)) as rest:
        listening = {c.laddr.ip for c in psutil.Process(process.pid).net_connections()}
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
        head = "POST /v1/models/m:predict HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n"
        rest.sendall(f"{head}Content-Length: {len(WHOLE)}\r\n\r\n".encode())
        assert b"100 Continue" in rest.recv(100)
        service = stub(server)
        service.Predict(quick := predict_request("m", columns()))
        slow = service.Predict.future(
            predict_request("m", {"seconds": [2.0]}, signature_name="wait")
        )
        service.Predict(quick)

        process.terminate()
        until(refuses_connections)
        rest.sendall(WHOLE)
        assert b'"product":79' in rest.makefile("rb").read()
        assert len(slow.result().outputs["end"].double_val) == 1
        assert process.wait(60) == 0
