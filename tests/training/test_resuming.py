import numpy as np
import pytest

import layerzoo as lz
from layerzoo.engine.trainer import Trainer
from tests.helpers import P_LABELS, P

SOME_LABELS = np.where(np.arange(len(P)) < 40, P_LABELS, np.nan)


@pytest.mark.both_backends
@pytest.mark.parametrize("y", [P_LABELS, SOME_LABELS], ids=["labels alone", "teachers"])
def test_an_interrupted_fine_tuning_goes_on_to_the_same_model(patterns, y, tmp_path, monkeypatch):
    epochs, trained, limit = Trainer.epochs, [], np.inf

    def counted(trainer, done=0):
        for epoch in epochs(trainer, done):
            if len(trained) == limit:
                raise KeyboardInterrupt
            trained.append(epoch)
            yield epoch

    def tuned(**options):
        trained.clear()
        return lz.finetune(patterns, P, y, epochs=4, dropout=0.2, **options)

    monkeypatch.setattr(Trainer, "epochs", counted)
    monkeypatch.setattr("layerzoo.engine.checkpoint._MOST_TIME_SPENT_SAVING", np.inf)
    whole, all_epochs, limit = tuned(), list(trained), 3
    with pytest.raises(KeyboardInterrupt):
        tuned(checkpoints=tmp_path / "saved")
    limit = np.inf
    resumed = tuned(checkpoints=tmp_path / "saved")
    assert trained == all_epochs[3:]
    np.testing.assert_array_equal(resumed.predict(P), whole.predict(P))
    assert resumed.provenance.metrics == whole.provenance.metrics


def test_another_job_starts_afresh_and_publishing_clears_up(patterns, tmp_path):
    options = {"epochs": 1, "validation": 0, "checkpoints": tmp_path / "saved"}
    first, second = (lz.finetune(patterns, P, y, **options) for y in (P_LABELS, P_LABELS[::-1]))
    assert set(first.checkpoints).isdisjoint(second.checkpoints)
    lz.zoo.publish(first, "first")
    assert list(options["checkpoints"].iterdir()) == second.checkpoints
