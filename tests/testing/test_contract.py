import numpy as np
import pytest
from keras import ops

import layerzoo as lz
from tests.layers.examples import Sound


class GivesNaN(Sound):
    def call(self, x):
        return ops.log(-ops.abs(super().call(x)))


class NeverLearns(Sound):
    def pretrain_step(self, x):
        return {"loss": ops.mean(x)}


class IgnoresTheSeed(Sound):
    def pretrain_start(self, data):
        self.kernel.assign(np.random.default_rng().normal(size=self.kernel.shape))


class UsesTheBatch(Sound):
    def call(self, x):
        return super().call(x - ops.mean(x, axis=0))


class KeepsAnAttribute(Sound):
    shift = 0.0

    def pretrain_end(self, data):
        self.shift = float(data.sample(10).mean())

    def call(self, x):
        return super().call(x - self.shift)


class CallsPython(Sound):
    def call(self, x):
        import tensorflow as tf

        return super().call(tf.ensure_shape(tf.numpy_function(np.abs, [x], "float32"), x.shape))


class AssumesItsWidth(Sound):
    def build(self, input_shape):
        super().build((None, 48))


FAULTS = dict(
    zip(
        lz.testing.RULES,
        [
            GivesNaN,
            NeverLearns,
            IgnoresTheSeed,
            UsesTheBatch,
            KeepsAnAttribute,
            CallsPython,
            AssumesItsWidth,
        ],
        strict=True,
    )
)


@pytest.mark.parametrize("rule", FAULTS)
def test_the_checker_catches_each_fault(rule):
    with pytest.raises(lz.testing.ContractError) as caught:
        lz.testing.check_layer(FAULTS[rule]())
    assert caught.value.rule == rule
    assert lz.testing.RULES[rule].repair in str(caught.value)
