"""The same mathematics, written well with other tools."""

import time

import keras
import numpy as np
import scipy.linalg
from sklearn.neural_network import BernoulliRBM


class NumPyRFN:
    """In float32, with a symmetric HᵀH, scales applied to the sums, and the smaller inverse."""

    def __init__(self, x, units):
        self.v = x - np.median(x, axis=0)
        self.variance = np.einsum("ij,ij->j", self.v, self.v) / len(x)
        self.w = np.random.default_rng(0).normal(0, 0.01, (x.shape[1], units)).astype("float32")
        self.psi = np.full(x.shape[1], 0.1, "float32")
        self.h = np.empty((len(x), units), "float32")

    def step(self):
        v, w, psi, n = self.v, self.w, self.psi, len(self.v)
        identity = np.eye(w.shape[1], dtype="float32")
        if w.shape[1] <= w.shape[0]:
            sigma = _solve(identity + w.T @ (w / psi[:, None]), identity)
            projection = (w / psi[:, None]) @ sigma
        else:
            projection = _solve(w @ w.T + np.diag(psi), w)
            sigma = identity - w.T @ projection
        h = np.maximum(np.matmul(v, projection, out=self.h), 0, out=self.h)
        hh = h.T @ h
        scales = 1 / np.sqrt(np.diag(hh) / n + 1e-20)
        u, s = (v.T @ h) * (scales / n), hh * np.outer(scales, scales / n) + sigma
        c = self.variance + (w * (w @ s - 2 * u)).sum(axis=1)
        self.w = w + 0.1 * (_solve(s, u.T).T - w)
        self.psi = np.maximum(0.01, psi + 0.01 * (c - psi))


def _solve(a, b):
    return scipy.linalg.cho_solve(
        scipy.linalg.cho_factor(a, check_finite=False), b, check_finite=False
    )


def scikit_learn_rbm(x, units, batch_size, epochs):
    """The model and its seconds an epoch. It does not shuffle, so the rows come shuffled."""
    x = np.random.default_rng(0).permutation(x)
    start = time.perf_counter()
    model = BernoulliRBM(units, batch_size=batch_size, n_iter=epochs, random_state=0).fit(x)
    return model, (time.perf_counter() - start) / epochs


class TiedAutoencoder(keras.Model):
    def __init__(self, columns, units, level):
        super().__init__()
        self.kernel = self.add_weight((columns, units), "glorot_uniform")
        self.bias, self.output_bias = (
            self.add_weight((units,), "zeros"),
            self.add_weight((columns,), "zeros"),
        )
        self.level, self.mask = level, keras.layers.Dropout(level, seed=0)

    def call(self, x, training=False):
        h = keras.ops.relu(
            keras.ops.matmul(self.mask(x, training=training) * (1 - self.level), self.kernel)
            + self.bias
        )
        return keras.ops.matmul(h, keras.ops.transpose(self.kernel)) + self.output_bias


def keras_dae(x, config, epochs):
    """The last epoch's loss, and seconds an epoch: the better of `fit` with XLA and without."""
    results = []
    for jit_compile in (False, True):
        model, stamps = TiedAutoencoder(x.shape[1], config["units"], config["level"]), []
        steps = epochs * -(-len(x) // config["batch_size"])
        rate = keras.optimizers.schedules.PolynomialDecay(2 * config["learning_rate"], steps, 0)

        class Schedule(keras.optimizers.schedules.LearningRateSchedule):
            def __call__(self, step, rate=rate):
                return keras.ops.minimum(rate(step), config["learning_rate"])

        model.compile(
            keras.optimizers.Adam(Schedule()),
            "mse",
            steps_per_execution=32,
            jit_compile=jit_compile,
        )
        clock = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_, stamps=stamps: stamps.append(time.perf_counter())
        )
        history = model.fit(
            x, x, config["batch_size"], epochs, verbose=0, callbacks=[clock]
        ).history
        results.append((float(np.median(np.diff(stamps))), history["loss"][-1] * x.shape[1]))
    return min(results)[::-1]
