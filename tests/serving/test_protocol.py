"""TF Serving's protocol, as a client sees it. TF Serving itself is tested where it is installed."""

import base64
import gzip
import json
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from grpc import StatusCode
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

import layerzoo as lz
from layerzoo import serving
from layerzoo.serving.embedded.limits import MOST_BODY_BYTES
from tests.helpers import ROOT, P, dense
from tests.serving.helpers import RECORD, STORED, ask, predict_request, publish_by_hand, server_of

ROWS = np.load(STORED / "expected.npz")["rows"][:3].astype("float32")
ROW = [0] * 64
TABLE = pd.DataFrame(
    {"Net income": np.geomspace(1e3, 1e6, 40), "âge": np.arange(40) % 7 * 9.5 + 18}
)


@pytest.fixture(scope="module")
def models(tmp_path_factory, zoo_with_one_model, small_stack, digits):
    """A zoo with every kind of model. Gives each with some rows for it, and the zoo's folder."""
    folder = tmp_path_factory.mktemp("served")
    for source in (STORED, zoo_with_one_model):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERZOO_HOME", str(folder))
        lz.zoo.alias("digits@1", "stable")
        lz.zoo.publish(lz.pretrain("pca:units=3", digits[0]), "digits")
        lz.zoo.publish(lz.pretrain("drm:experts=4", P), "sparse")
        lz.zoo.publish(lz.pretrain("pca:units=2", TABLE), "table")
        publish_by_hand("named")
        rows = dict.fromkeys(["dense", "classifier", "regressor", "autoencoder"], ROWS) | {
            "digits": digits[0][:3],
            "sparse": P[::20],
            "table": TABLE[:3].to_numpy(),
        }
        return {name: (lz.zoo.load(name), rows[name]) for name in rows}, folder


@pytest.fixture(scope="module", params=["embedded", "docker", "binary"])
def server(request, models):
    image = ["docker", "image", "inspect", serving.IMAGE]
    if request.param == "binary" and not shutil.which(serving.BINARY):
        pytest.skip("TF Serving's binary is not installed")
    if request.param == "docker" and (
        not shutil.which("docker")
        or subprocess.run(image, capture_output=True, check=False).returncode
    ):
        pytest.skip("TF Serving's image is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERZOO_HOME", str(models[1]))
        patch.setenv("no_proxy", "127.0.0.1")
        server = server_of(*models[0], "named", engine=request.param)
        with server.running():
            yield server


@pytest.fixture
def embedded(server):
    if server.engine != "embedded":
        pytest.skip("TF Serving does not check this")
    return server


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        yield channel


@pytest.fixture
def service(channel):
    return PredictionServiceStub(channel)


def by_row(server, service, name, rows):
    status, reply = ask(server, f"{name}:predict", {"instances": rows.tolist()})
    assert (status, list(reply)) == (200, ["predictions"])
    first = (rows := reply["predictions"])[0]
    return {key: [row[key] for row in rows] for key in first} if isinstance(first, dict) else rows


def by_column(server, service, name, rows):
    status, reply = ask(server, f"{name}:predict", {"inputs": {"inputs": rows.tolist()}})
    assert (status, list(reply)) == (200, ["outputs"])
    return reply["outputs"]


def by_grpc(server, service, name, rows):
    signature = signatures(service, name)["serving_default"]
    rows = rows.astype(tf.as_dtype(signature.inputs["inputs"].dtype).as_numpy_dtype)
    reply = service.Predict(predict_request(name, {"inputs": rows}))
    outputs = {key: tf.make_ndarray(tensor) for key, tensor in reply.outputs.items()}
    outputs = {
        key: np.char.decode(array.astype("S")) if array.dtype == object else array
        for key, array in outputs.items()
    }
    return outputs if len(outputs) > 1 else outputs.popitem()[1]


def signatures(service, name):
    request = GetModelMetadataRequest(model_spec={"name": name}, metadata_field=["signature_def"])
    found = SignatureDefMap()
    assert service.GetModelMetadata(request).metadata["signature_def"].Unpack(found)
    return found.signature_def


@pytest.mark.parametrize("client", [by_row, by_column, by_grpc])
@pytest.mark.parametrize(
    "name", ["digits", "dense", "sparse", "table", "classifier", "regressor", "autoencoder"]
)
def test_every_kind_of_model_answers_as_in_python(server, service, models, name, client):
    model, rows = models[0][name]
    found = client(server, service, name, rows)
    if name == "classifier":
        assert list(found.pop("label")) == list(model.classify(rows))
        (found,) = found.values()
    if name == "sparse":
        codes = lz.SparseCodes(np.array(found["indices"]), np.array(found["values"]))
        found = dense(lz.to_csr(codes, model.units()))
    expected = dense(model.transform(rows) if isinstance(model, lz.Stack) else model.predict(rows))
    np.testing.assert_allclose(np.reshape(found, expected.shape), expected, rtol=1e-3, atol=1e-3)


def test_a_table_is_served_by_its_column_names(server, models):
    table = TABLE[:3].mask(np.eye(3, 2, dtype=bool))
    expected = models[0]["table"][0].transform(table)
    for request in (
        {"signature_name": "records", "instances": table.to_dict("records")},
        {"instances": table.to_numpy().tolist()},
    ):
        found = ask(server, "table:predict", request)[1]["predictions"]
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_named_inputs(server, service):
    other = {"joined": "", "Café owner": {"b64": base64.b64encode(b"x").decode()}, "Age": np.nan}
    columns = {key: [RECORD[key], other[key]] for key in RECORD}
    first, second = ask(server, "named:predict", {"instances": [RECORD, other]})[1]["predictions"]
    assert first == {"product": 79, "echo": "naïve", "batch": 2}
    assert np.isnan(second["product"])
    _, reply = ask(server, "named:predict", {"signature_name": "records", "inputs": columns})
    assert reply["outputs"]["echo"] == ["naïve", "x"]

    request = predict_request("named", {key: [cell] for key, cell in RECORD.items()})
    request.output_filter[:] = ["product", "echo"]
    reply = service.Predict(request)
    assert sorted(reply.outputs) == ["echo", "product"]
    assert reply.outputs["product"].double_val == [79]
    assert reply.outputs["echo"].string_val == ["naïve".encode()]


@pytest.mark.parametrize(
    ("path", "spec", "version", "units"),
    [
        ("", {}, 2, 3),
        ("/versions/1", {"version": {"value": 1}}, 1, 24),
        ("/labels/stable", {"version_label": "stable"}, 1, 24),
    ],
)
def test_versions_and_labels(server, service, path, spec, version, units):
    assert np.shape(ask(server, f"digits{path}:predict", {"inputs": [ROW]})[1]["outputs"]) == (
        1,
        units,
    )
    reply = service.Predict(predict_request("digits", {"inputs": np.float32([ROW])}, **spec))
    echo, features = reply.model_spec, reply.outputs["features"]
    assert (echo.name, echo.version.value) == ("digits", version)
    assert echo.signature_name == "serving_default"
    assert (len(features.float_val), features.tensor_content) == (units, b"")

    _, metadata = ask(server, f"digits{path}/metadata")
    assert metadata["model_spec"] == {
        "name": "digits",
        "signature_name": "",
        "version": f"{version}",
    }
    assert list(metadata["metadata"]["signature_def"]) == ["signature_def"]
    signature = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert signature["inputs"]["inputs"]["dtype"] == "DT_FLOAT"
    shape = signature["outputs"]["features"]["tensor_shape"]
    assert [dimension["size"] for dimension in shape["dim"]] == ["-1", str(units)]


def test_status(server, channel):
    fine = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert ask(server, "digits/versions/1") == (
        200,
        {"model_version_status": [{"version": "1", **fine}]},
    )
    assert {v["version"] for v in ask(server, "digits")[1]["model_version_status"]} == {"1", "2"}
    assert {"version": "1", **fine} in ask(server, "digits/labels/stable")[1][
        "model_version_status"
    ]
    reply = ModelServiceStub(channel).GetModelStatus(
        GetModelStatusRequest(model_spec={"name": "digits"})
    )
    assert {(v.version, v.state) for v in reply.model_version_status} == {
        (1, ModelVersionStatus.AVAILABLE),
        (2, ModelVersionStatus.AVAILABLE),
    }


def test_gzip_and_any_content_type_are_taken(server):
    body = json.dumps({"instances": [ROW]}).encode()
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain"}
    plain = ask(server, "digits:predict", body)
    assert ask(server, "digits:predict", gzip.compress(body), headers) == plain
    assert plain[0] == 200


def test_more_rows_than_one_batch(server, service, models, digits):
    found = by_grpc(server, service, "digits", digits[0])
    np.testing.assert_allclose(found, models[0]["digits"][0].transform(digits[0]), atol=1e-3)


def without(key):
    return {name: cell for name, cell in RECORD.items() if name != key}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("digit:predict", {"instances": [ROW]}, 404, "Did you mean 'digits'"),
        ("digit", None, 404, "Unknown model"),
        ("digit/metadata", None, 404, "Unknown model"),
        ("digits/versions/3:predict", {"instances": [ROW]}, 404, "version of digits '3'"),
        ("digits/versions/0", None, 404, "version of digits '0'"),
        ("digits/labels/canary:predict", {"instances": [ROW]}, 400, "Choose from: stable"),
        ("digits/versions/one:predict", {"instances": [ROW]}, 400, "Malformed"),
        ("digits:predict", None, 400, "Malformed"),
        ("digits", {"instances": [ROW]}, 400, "Malformed"),
        ("digits:predict", b'{"instances": [[', 400, "not valid JSON"),
        ("digits:predict", '{"inputs": []}'.encode("utf-16"), 400, "not valid JSON"),
        ("digits:predict", [ROW], 400, "JSON object"),
        ("digits:predict", {}, 400, "just one of"),
        ("digits:predict", {"instances": [ROW], "inputs": [ROW]}, 400, "just one of"),
        ("digits:predict", {"instances": []}, 400, "one row or more"),
        ("digits:predict", {"instances": [ROW], "signature_name": None}, 400, "must be text"),
        ("digits:predict", {"instances": [ROW], "signature_name": "x"}, 400, "signature 'x'"),
        ("digits:predict", {"instances": [[5]]}, 400, "needs (rows, 64)"),
        ("digits:predict", {"instances": [[np.nan, *ROW[1:]]]}, 400, "has NaN"),
        ("digits:predict", {"instances": [[1e39, *ROW[1:]]]}, 400, "fit float32"),
        ("digits:predict", {"instances": [ROW, ROW[1:]]}, 400, "63 and 64"),
        ("digits:predict", {"instances": [ROW, {"inputs": ROW}]}, 400, "needs a number"),
        ("digits:predict", {"instances": [[None, *ROW[1:]]]}, 400, "has null"),
        ("digits:predict", {"instances": [[True, *ROW[1:]]]}, 400, "has true"),
        ("digits:predict", {"instances": [["1", *ROW[1:]]]}, 400, 'has "1"'),
        ("named:predict", {"instances": [RECORD, without("Age")]}, 400, "Missing input: 'Age'"),
        ("named:predict", {"inputs": without("Age")}, 400, "Missing input: 'Age'"),
        ("named:predict", {"instances": [RECORD | {"age": 1}]}, 400, "Did you mean 'Age'"),
        ("named:predict", {"instances": [[1, "", ""]]}, 400, "Age, Café owner, joined"),
        ("named:predict", {"instances": [RECORD | {"joined": 1}]}, 400, "needs text"),
        ("named:predict", {"instances": [RECORD | {"joined": "May"}]}, 400, "joined is no date"),
    ],
)
def test_a_bad_request_over_rest(server, path, body, status, cause):
    found, reply = ask(server, path, body)
    assert (found, list(reply)) == (status, ["error"])
    assert server.engine != "embedded" or cause in reply["error"]


def changed(change, name="digits", **spec):
    change(request := predict_request(name, {"inputs": np.float32([ROW])}, **spec))
    return request


def asking(name="digits", **spec):
    return changed(lambda _: None, name, **spec)


@pytest.mark.parametrize(
    ("message", "code", "cause"),
    [
        (asking("x" * 10**5), StatusCode.NOT_FOUND, "Unknown model"),
        (asking(version={"value": 3}), StatusCode.NOT_FOUND, "Unknown version"),
        (asking(version_label="canary"), StatusCode.INVALID_ARGUMENT, "Unknown label"),
        (asking(signature_name="x"), StatusCode.FAILED_PRECONDITION, "Unknown signature"),
        (changed(lambda r: r.ClearField("model_spec")), StatusCode.INVALID_ARGUMENT, "model_spec"),
        (changed(lambda r: r.inputs.clear()), StatusCode.INVALID_ARGUMENT, "Missing input"),
        (changed(lambda r: r.output_filter.append("x")), StatusCode.INVALID_ARGUMENT, "output 'x'"),
        (
            changed(lambda r: r.output_filter.extend(["features"] * 2)),
            StatusCode.INVALID_ARGUMENT,
            "twice",
        ),
        (
            predict_request("digits", {"inputs": np.float64([ROW])}),
            StatusCode.INVALID_ARGUMENT,
            "as float32",
        ),
        (
            changed(lambda r: setattr(r.inputs["inputs"], "tensor_content", b"1")),
            StatusCode.INVALID_ARGUMENT,
            "do not fit its shape",
        ),
    ],
)
def test_a_bad_request_over_grpc(server, service, message, code, cause):
    with pytest.raises(grpc.RpcError) as raised:
        service.Predict(message)
    assert server.engine != "embedded" or cause in raised.value.details()
    assert raised.value.code() == code


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: [[5]], "shape (1, 1)"),
        (lambda rows: rows[:2].reshape(1, -1), "needs (rows, "),
        (lambda rows: rows[0], "needs (rows, "),
        (lambda rows: rows * np.nan, "has NaN"),
        (lambda rows: rows + np.inf, "has infinity"),
    ],
)
def test_an_export_without_checks_gets_the_engines(embedded, service, change, cause):
    rows = np.float32(change(ROWS))
    status, reply = ask(embedded, "classifier:predict", {"instances": rows.tolist()})
    with pytest.raises(grpc.RpcError) as raised:
        service.Predict(predict_request("classifier", {"inputs": rows}))
    assert (status, raised.value.code()) == (400, StatusCode.INVALID_ARGUMENT)
    assert cause in reply["error"] == raised.value.details()


def test_limits(embedded, service):
    spaces, packed = b" " * (MOST_BODY_BYTES + 1), {"Content-Encoding": "gzip"}
    for body, headers, status, cause in [
        (spaces, {}, 413, "64 MiB"),
        (gzip.compress(spaces, 1), packed, 413, "64 MiB"),
        (b"{}", packed, 400, "not valid gzip"),
        (b'{"inputs": %s0%s}' % (b"[" * 33, b"]" * 33), {}, 400, "32 levels"),
        (b"[" * 10**6, {}, 400, "32 levels"),
    ]:
        found, reply = ask(embedded, "digits:predict", body, headers)
        assert (found, cause in reply["error"]) == (status, True)

    with socket.create_connection(("127.0.0.1", embedded.port), 30) as client:
        client.sendall(b"POST /v1/models/digits:predict HTTP/1.1\r\nHost: a\r\n")
        client.sendall(b"Content-Length: 1000000000\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 413"

    huge = asking()
    huge.inputs["inputs"].CopyFrom(tf.make_tensor_proto(0.0, shape=(10**9, 64)))
    with pytest.raises(grpc.RpcError) as raised:
        service.Predict(huge)
    assert raised.value.code() == StatusCode.RESOURCE_EXHAUSTED


def test_clients_at_once_each_get_their_own_answer(server):
    def client(age):
        row = RECORD | {"Age": age} | ({} if age % 5 else {"joined": "May"})
        status, reply = ask(server, "named:predict", {"instances": [row]})
        return reply["predictions"][0]["product"] if status == 200 else -status

    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(client, range(200)))
    assert found == [2 * age if age % 5 else -400 for age in range(200)]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_each_printed_request_works(server):
    lines = {model.name: server.curl(model) for model in server.models}
    for line in lines.values():
        assert len(json.loads(subprocess.check_output(line, shell=True))["predictions"]) == 1
    assert all(name in lines["named"] for name in RECORD)


def test_the_clients_in_the_manual(server, models, digits, small_stack):
    text = (ROOT / "docs/serving.md").read_text()
    text = text.replace(":8501", f":{server.port}").replace(":8500", f":{server.grpc_port}")
    rest, rpc = re.findall(r"```py\n(.*?)```", text, re.DOTALL)
    # The answer to this many rows is over gRPC's default limit of 4 MiB.
    for client, rows in ((rest, digits[0][:5]), (rpc, np.tile(digits[0], (25, 1)))):
        exec(client, names := {"rows": rows})
        np.testing.assert_allclose(names["codes"], small_stack.transform(rows), atol=1e-3)
