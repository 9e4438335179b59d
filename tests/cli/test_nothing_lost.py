"""Commands lose no work, and keep labels and outputs with their rows."""

import errno
import shlex

import numpy as np
import pandas as pd
import pytest

import layerzoo as lz
from layerzoo.engine.feed import Feed

TRAIN = shlex.split("pretrain digits dae:units=8,epochs=2 dae:units=4,epochs=2 --name m")


@pytest.mark.parametrize("fatal_save", [3, None])
def test_training_survives_a_full_disk(cli, home, monkeypatch, fatal_save):
    """The disk fills at the second layer's checkpoint, or at the publish."""
    savez, saves = np.savez, []

    def save(path, *arrays, **named):
        saves.append(path)
        if len(saves) == fatal_save or path.name == "weights.npz":
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(path, *arrays, **named)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space left"):
        patch.setattr(np, "savez", save)
        cli(*TRAIN)
    epochs, windows = [], Feed.windows
    monkeypatch.setattr(Feed, "windows", lambda *given: epochs.append(1) or windows(*given))
    assert cli(*TRAIN) == "m@1\n"
    assert len(epochs) == (2 if fatal_save else 0)
    assert not list((home / ".checkpoints").iterdir())


def test_validation_data_is_scored_by_its_own_labels(published, cli, digits):
    for name, rows in (("a", slice(400)), ("b", slice(400, 800))):
        np.save(f"{name}.npy", digits[0][rows])
        np.save(f"y{name}.npy", digits[1][rows])
    command = shlex.split(
        "finetune digits a.npy --label ya.npy --validation b.npy --epochs 2 --name t"
    )
    with pytest.raises(SystemExit, match="validation data has no labels"):
        cli(*command)
    cli(*command, "--validation-label", "yb.npy")
    held = digits[0][400:800], digits[1][400:800]
    same = lz.finetune("digits", "a.npy", "ya.npy", validation=held, epochs=2)
    scores = [m.provenance.runs[-1].curves["validation"] for m in (lz.zoo.load("t"), same)]
    assert scores[0] == scores[1]


def test_two_targets_from_one_array_give_two_columns(published, cli, digits):
    np.savez("two.npz", x=digits[0][:99], y=digits[0][:99, 20:22] + 0.5)
    cli("finetune", "digits", "two.npz", "--epochs", 0, "--name", "two")
    for name, load in (("out.npy", np.load), ("out.csv", pd.read_csv)):
        cli("predict", "two", "two.npz", "-o", name)
        np.testing.assert_allclose(load(name), lz.zoo.load("two").predict("two.npz"), rtol=1e-5)


def test_a_layer_with_a_unit_for_each_row_is_not_pushed(cli, rng):
    np.save("few.npy", rng.normal(size=(30, 100)))
    for units in (30, 29):
        cli("pretrain", "few.npy", f"rfn:units={units}", "--name", "m")
    with pytest.raises(SystemExit, match="training rows"):
        cli("zoo", "push", "m@1", "team")
    assert cli("zoo", "push", "m@2", "team") == "m@2\n"
