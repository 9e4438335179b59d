"""Every kind of model in the C++ runtime with XLA off, which is how TF Serving runs it."""

import sys

import numpy as np
import pytest

import layerzoo as lz
from layerzoo.zoo.export import WARMUP_FILE
from tests.helpers import dense, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the runner loads Linux libraries")


def warm_up_rows(ref):
    import tensorflow as tf
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    records = tf.data.TFRecordDataset(str(lz.zoo.path(ref) / WARMUP_FILE)).as_numpy_iterator()
    requests = [PredictionLog.FromString(record).predict_log.request for record in records]
    assert {request.model_spec.signature_name for request in requests} == {"serving_default"}
    return [tf.make_ndarray(request.inputs["inputs"]) for request in requests]


def served(model, x):
    """Publish, replay the warm-up requests, and ask for `x`."""
    ref = lz.zoo.publish(model, "m")
    batches = [*warm_up_rows(ref), x]
    replies = lz.testing.run_saved_model(lz.zoo.path(ref), *batches)
    assert all(
        len(output) == len(rows)
        for rows, reply in zip(batches, replies, strict=True)
        for output in reply.values()
    )
    return replies[-1]


@pytest.mark.both_backends
def test_a_stack_gives_the_same_codes_everywhere(small_stack, digits):
    codes, reply = small_stack.transform(digits[0]), served(small_stack, digits[0])
    assert list(reply) == ["features"]
    python(
        "-c",
        "import numpy, layerzoo as lz; numpy.save('codes', lz.zoo.load('m').transform('digits'))",
        KERAS_BACKEND="tensorflow",
    )
    np.testing.assert_allclose(reply["features"], codes, atol=1e-4)
    np.testing.assert_allclose(np.load("codes.npy"), codes, atol=1e-4)


@pytest.mark.parametrize(
    "layers",
    [
        ["drm:experts=30,k_min=100,k_max=600"] * 2,
        ["pca:exact=true", *["drm:k_min=600,k_max=600,codes=one-hot,bundle=6"] * 2],
    ],
)
@pytest.mark.slow
def test_sparse_codes_are_served_as_indices_and_values(digits, layers):
    stack = lz.pretrain(layers, digits[0])
    reply = served(stack, digits[0][:333])
    np.testing.assert_allclose(
        dense(lz.to_csr(lz.SparseCodes(**reply), stack.units())),
        dense(stack.transform(digits[0][:333])),
        atol=1e-4,
    )


@pytest.mark.slow
def test_the_graph_does_not_grow_with_the_centres(digits):
    refs = [
        lz.zoo.publish(
            lz.pretrain([f"drm:experts=10,k_min={k // 2},k_max={k},alpha=0.2"] * 2, digits[0]), "m"
        )
        for k in (100, 1400)
    ]
    few, many = ((lz.zoo.path(ref) / "saved_model.pb").stat().st_size for ref in refs)
    assert many < 1.15 * few


def test_training_state_is_not_served(published, small_stack):
    import tensorflow as tf

    stored = tf.train.list_variables(str(lz.zoo.path("digits") / "variables/variables"))
    encoders, decoders = 2 * 64 + 65 * 48 + 49 * 24, 64 * 49 + 48
    assert sum(np.prod(shape) for _, shape in stored if shape) == encoders + decoders


@pytest.mark.parametrize(
    ("layers", "labels"),
    [("pca", np.array(list("abcdefghié"))), (["drm:experts=9", "pca"], np.arange(10) * 7)],
)
def test_a_classifier_serves_probabilities_and_labels(digits, layers, labels):
    x = digits[0][:300]
    model = lz.finetune(lz.pretrain(layers, x), x, labels[digits[1][:300]], epochs=0)
    reply = served(model, x)
    np.testing.assert_allclose(reply["probabilities"], model.predict(x), atol=1e-4)
    assert (
        reply["label"].tolist()
        == lz.zoo.load("m").classify(x).tolist()
        == model.classify(x).tolist()
    )


@pytest.mark.parametrize("task", ["regress", "reconstruct"])
def test_other_tasks_serve_predictions(small_stack, digits, task):
    x = digits[0][:300]
    model = lz.finetune(small_stack, x, x[:, 20:22], task=task, epochs=1, validation=0)
    np.testing.assert_allclose(served(model, x)["predictions"], model.predict(x), atol=1e-3)
    np.testing.assert_array_equal(lz.zoo.load("m").predict(x), model.predict(x))


def test_the_graph_refuses_a_wrong_request(published):
    for rows in ([[5]], np.zeros((1, 128)), np.zeros(64), np.full((1, 64), np.nan)):
        with pytest.raises(RuntimeError, match=r"not compatible with expected shape|finite number"):
            lz.testing.run_saved_model(lz.zoo.path("digits"), rows)
