import contextlib
import io

import numpy as np
import pytest
import scipy.sparse
from keras import ops

import layerzoo as lz
from layerzoo.data import Rows, spool
from layerzoo.engine import feed
from layerzoo.engine.feed import Examples, Feed
from layerzoo.engine.gradients import Descent
from layerzoo.engine.trainer import Trainer
from tests.helpers import fuse_every_job

pytestmark = pytest.mark.both_backends

SPECS = ["rbm:units=16,epochs=6,persistent=true", "dae:units=8,epochs=6"]


def assert_same_weights(one, other, tolerance=0.0):
    for name, array in one.arrays().items():
        np.testing.assert_allclose(other.arrays()[name], array, atol=tolerance, rtol=0)


def test_adam_follows_its_equations(rng):
    import keras

    weight = keras.Variable(start := rng.normal(size=5).astype("float32"))
    step = Descent(lambda _: ops.sum(weight**4), [weight], [], [0.1], lambda _: 1.0)
    w, m, v = start.astype("float64"), 0, 0
    for t in range(1, 6):
        step(None, 0.0)
        m, v = 0.9 * m + 0.1 * 4 * w**3, 0.999 * v + 0.001 * (4 * w**3) ** 2
        w = w - 0.1 * m / (1 - 0.9**t) / np.sqrt(v / (1 - 0.999**t))
    np.testing.assert_allclose(np.asarray(weight), w, atol=1e-4)


def test_noise_in_a_compiled_loop_is_fresh_and_well_distributed(monkeypatch):
    import keras

    fuse_every_job(monkeypatch)
    rng, last = keras.random.SeedGenerator(0), keras.Variable(np.zeros((40, 50), "float32"))

    def step(batch, progress):
        u, z = lz.ops.uniform((40, 50), rng) - 0.5, lz.ops.normal((40, 50), rng)
        moments = {
            "mean": u,
            "square": u * u,
            "beside": u * ops.roll(u, 1, 1),
            "before": u * last,
            "normal": z**4,
        }
        last.assign(u)
        return {name: ops.mean(values) for name, values in moments.items()}

    curves = Trainer(
        step,
        [rng.state, last],
        Examples(Rows(np.zeros((600, 1)))),
        title="",
        epochs=1,
        batch_size=1,
        seed=0,
    ).run()
    assert [curves[name][0] for name in ("mean", "square", "beside", "before")] == pytest.approx(
        [0, 1 / 12, 0, 0], abs=1e-3
    )
    assert curves["normal"][0] == pytest.approx(3, abs=0.05)


def test_windows_and_a_cache_on_disk_give_the_resident_result(digits, monkeypatch, tmp_path):
    resident = lz.pretrain(SPECS, digits[0])
    monkeypatch.setattr(feed, "WINDOW_BYTES", 100_000)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1000)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert_same_weights(resident, lz.pretrain(SPECS, scipy.sparse.csr_array(digits[0])), 1e-5)
    assert list((tmp_path / "cache" / "layerzoo").iterdir()) == []


def test_data_on_disk_that_is_sorted_by_class_is_well_shuffled(monkeypatch, rng):
    monkeypatch.setattr(feed, "RESIDENT_BYTES", 1000)
    monkeypatch.setattr(feed, "WINDOW_BYTES", 40_000)
    windows = Feed(Examples(Rows(np.arange(100_000.0)[:, None])), 200).windows(rng)
    batches = np.concatenate([np.asarray(window.data)[: window.steps, :, 0] for window in windows])
    assert sorted(batches.ravel()) == list(range(100_000))
    assert np.std((batches < 50_000).mean(axis=1)) < 0.05


@pytest.mark.parametrize("calls", [3, 9])
def test_an_interrupted_run_resumes_to_the_same_weights(digits, monkeypatch, tmp_path, calls):
    expected, windows, started = lz.pretrain(SPECS, digits[0]), Feed.windows, []

    def counted(self, rng):
        started.append(1)
        if len(started) == calls + 1:
            raise KeyboardInterrupt
        return windows(self, rng)

    monkeypatch.setattr(Feed, "windows", counted)
    monkeypatch.setattr("layerzoo.engine.checkpoint._MOST_TIME_SPENT_SAVING", np.inf)
    with pytest.raises(KeyboardInterrupt):
        lz.pretrain(SPECS, digits[0], checkpoints="saved")
    assert_same_weights(expected, stack := lz.pretrain(SPECS, digits[0], checkpoints="saved"))
    assert len(started) == 12 + 1
    assert len(list((tmp_path / "saved").iterdir())) == 2
    lz.zoo.publish(stack, "m")
    assert list((tmp_path / "saved").iterdir()) == []


@pytest.mark.parametrize(
    "spec",
    ["rfn:learning_rate=1000,epochs=200", "rbm:hidden=linear,visible=gaussian,learning_rate=10"],
)
def test_divergence_stops_at_once_and_names_the_setting(spec):
    with pytest.raises(
        lz.LayerzooError, match=r"layer 2 \(r\w+\) at epoch \d\d?\. Lower its learning_rate"
    ):
        lz.pretrain(["pca", spec], "digits")


def test_a_terminal_gets_a_bar_and_a_pipe_nothing(capfd, monkeypatch):
    lz.pretrain("dae:units=4,epochs=2", "digits")
    assert capfd.readouterr() == ("", "")
    terminal = io.StringIO()
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    with contextlib.redirect_stderr(terminal):
        lz.pretrain("dae:units=4,epochs=2", "digits")
    assert all(
        part in terminal.getvalue() for part in ("layer 1 (dae)", "epoch 2/2", "loss", "0:00:0")
    )
