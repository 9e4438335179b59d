"""Servers, clients, and a hand-made model whose answers are known."""

import json
import shutil
import urllib.error
import urllib.request

import msgspec
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from layerzoo import serving
from layerzoo.zoo import manifest as manifests
from layerzoo.zoo import store
from tests.helpers import ROOT, forge, free_port

STORED = ROOT / "tests/stored/format-1"
RECORD = {"Age": 39.5, "Café owner": "naïve", "joined": "2020-01-31"}


def server_of(*refs, **options):
    while (port := free_port()) == (grpc_port := free_port()):
        pass
    return serving.Server(serving.select(refs), port=port, grpc_port=grpc_port, **options)


def ask(server, path, body=None, headers=()):
    """The status and the JSON of the reply. With a body, it is a POST."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(f"{server.url}/v1/models/{path}", data, dict(headers))
    try:
        reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, None, 60)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, json.load(reply)


def predict_request(name, inputs, **model_spec):
    tensors = {key: tf.make_tensor_proto(np.asarray(value)) for key, value in inputs.items()}
    return PredictRequest(model_spec={"name": name, **model_spec}, inputs=tensors)


def publish_by_hand(name, factor=2.0, harm=lambda folder: None):
    """Store a model with named inputs. It multiplies `Age`, and tells the size of its batch.

    Its graph refuses a bad date. Its signature `wait` takes as many seconds as it is given.
    """
    v1 = tf.compat.v1
    with store.home().draft() as draft, tf.Graph().as_default(), v1.Session() as session:
        age, seconds = (v1.placeholder("float64", [None]) for _ in range(2))
        owner, joined = (v1.placeholder("string", [None]) for _ in range(2))
        is_date = tf.strings.regex_full_match(joined, r"(\d{4}-\d\d-\d\d)?")
        with tf.control_dependencies([tf.Assert(tf.reduce_all(is_date), ["joined is no date"])]):
            outputs = {
                "product": age * factor,
                "echo": tf.identity(owner),
                "batch": tf.fill(tf.shape(age), tf.size(age)),
            }
        end = tf.timestamp() + tf.reduce_sum(seconds)
        (waited,) = tf.while_loop(lambda now: now < end, lambda _: [tf.timestamp()], [end - 1e6])
        records = v1.saved_model.predict_signature_def(
            dict(zip(RECORD, (age, owner, joined), strict=True)), outputs
        )
        wait = v1.saved_model.predict_signature_def({"seconds": seconds}, {"end": seconds + waited})
        builder = v1.saved_model.Builder(str(draft))
        signatures = {"serving_default": records, "records": records, "wait": wait}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
        (draft / manifests.WEIGHTS).write_bytes(b"")
        harm(draft)
        files = msgspec.to_builtins(manifests.file_records(draft))
        shutil.copy(STORED / "dense/1" / manifests.MANIFEST, draft)
        forge(draft, lambda manifest: manifest.update(files=files))
        return store.home().commit(draft, name)
