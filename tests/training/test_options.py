"""An option of fine-tuning either acts or is refused."""

import tracemalloc

import numpy as np
import pytest

import layerzoo as lz
from tests.helpers import P_LABELS, P

OPTIONS = {
    "batch_size": 7,
    "learning_rate": 0.1,
    "optimizer": "sgd",
    "dropout": 0.5,
    "masking": 0.5,
    "adversarial": 0.5,
    "weight_decay": 5.0,
}


@pytest.mark.parametrize("name", [*OPTIONS, "patience", "validation"])
def test_options_of_descent_are_refused_where_there_is_none(deep_map, patterns, name):
    option = {name: (OPTIONS | {"patience": 3, "validation": 0.5})[name]}
    with pytest.raises(lz.LayerzooError, match=f"Leave {name} out"):
        lz.finetune(deep_map, "digits", **option)
    with pytest.raises(lz.LayerzooError, match=f"Leave {name} out"):
        lz.finetune(patterns, P, P_LABELS, epochs=0, **option)


@pytest.mark.parametrize("freeze", [0, 1])
def test_each_option_acts_on_a_narrow_or_frozen_stack(patterns, freeze):
    def tuned(**option):
        model = lz.finetune(patterns, P, P_LABELS, epochs=2, validation=0, freeze=freeze, **option)
        return model.predict(P)

    usual = tuned()
    for name, value in OPTIONS.items():
        if (name, freeze) == ("masking", 1):
            with pytest.raises(lz.LayerzooError, match="Leave masking out"):
                tuned(masking=value)
        else:
            assert not np.array_equal(tuned(**{name: value}), usual), name


@pytest.mark.parametrize(
    ("options", "message"),
    [({"patience": 2, "validation": 0}, "needs validation"), ({"validation": 0.01}, "no row")],
)
def test_early_stopping_without_rows_is_refused(patterns, options, message):
    with pytest.raises(lz.LayerzooError, match=message):
        lz.finetune(patterns, P, P_LABELS, **options)


def test_many_classes_take_no_memory_for_each_pair_of_them(rng, monkeypatch):
    monkeypatch.setattr("layerzoo.training.head.MOST_ROWS", 300)
    x, y = rng.normal(size=(20_000, 4)), np.arange(20_000) // 2
    stack = lz.pretrain("pca", x)
    tracemalloc.start()
    model = lz.finetune(stack, x, y, task="classify", epochs=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000**2
    assert model.predict(x[:2]).shape == (2, 10_000)
