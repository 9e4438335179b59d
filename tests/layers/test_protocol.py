"""The protocol is all that the core needs."""

import pickle

import keras
import numpy as np
import pytest
from keras import ops

import layerzoo as lz
from tests.helpers import P_LABELS, P
from tests.layers.examples import Plain, Sound

pytestmark = pytest.mark.both_backends


@pytest.mark.slow
def test_a_plain_keras_layer_keeps_the_contract():
    lz.testing.check_layer(Plain())


@pytest.mark.slow
def test_a_plain_keras_layer_goes_through_every_job():
    stack = lz.pretrain(["drm:experts=4", Plain(6)], P, checkpoints="saved")
    assert lz.finetune(stack, P, P_LABELS, epochs=2).classify(P).tolist() == P_LABELS.tolist()

    stack = lz.pretrain(Plain(4), P)
    assert np.abs(stack.inverse_transform(stack.transform(P)) - P).max() < 0.01
    autoencoder = lz.finetune(stack, P, task="reconstruct", epochs=1)
    for copy in (
        lz.zoo.load(lz.zoo.publish(autoencoder, "m")),
        pickle.loads(pickle.dumps(autoencoder)),
    ):
        np.testing.assert_array_equal(copy.predict(P), autoencoder.predict(P))


def test_the_hints_of_a_plain_layer_are_followed(rng):
    class Hinting(Plain):
        input_range, epochs, stores_training_rows = "unit", 3, True

    stack = lz.pretrain(Hinting(), x := rng.normal(size=(50, 4)))
    assert np.percentile(stack.input_of(0, x), [0, 100]) == pytest.approx([0, 1], abs=1e-6)
    assert len(stack.provenance.runs[0].curves["loss"]) == 3
    assert stack.stages[0].holds_rows


def test_the_next_layer_is_sized_by_the_true_width_of_the_codes():
    stack = lz.pretrain([Plain(3), "pca"], P)
    assert (stack.units(1), stack.units(2), stack.transform(P).shape) == (3, 3, (64, 3))


def test_named_terms_of_a_loss_are_summed_and_become_curves():
    class Summed(Sound):
        def pretrain_loss(self, x):
            return sum(Named.terms(self, x).values())

    class Named(Sound):
        def terms(self, x):
            return {"fit": Sound.pretrain_loss(self, x), "size": ops.mean(ops.abs(self.kernel))}

        pretrain_loss = terms

    named, summed = (lz.pretrain(layer, P) for layer in (Named(), Summed()))
    np.testing.assert_allclose(named.transform(P), summed.transform(P), atol=1e-6)
    curves = named.provenance.runs[0].curves
    np.testing.assert_allclose(curves["loss"], np.add(curves["fit"], curves["size"]), rtol=1e-3)


def test_a_trained_layer_is_not_reset_without_a_word(patterns):
    with pytest.warns(UserWarning, match="trains it afresh.*put its stack first") as caught:
        lz.pretrain([patterns[0], "pca"], P)
    assert caught[0].filename == __file__


def test_loops_within_loops_never_repeat_a_draw():
    def inner(i, state, rng):
        draws, row = state
        return ops.slice_update(draws, (row, i), keras.random.uniform((1, 1), seed=rng)), row

    def outer(i, draws, rng):
        return lz.ops.repeat(6, inner, (draws, i), rng)[0]

    draws = lz.ops.repeat(6, outer, ops.zeros((6, 6)), keras.random.SeedGenerator(0))
    assert len(np.unique(draws)) == 36
