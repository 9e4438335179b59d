import numpy as np
import pytest

import layerzoo as lz
from layerzoo.training.planning import plan


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        (lz.Profile(5000, 30, groups=tuple(range(30))), "dae:units=256 dae:units=256"),
        (lz.Profile(5000, 784, bounded=True), "pca:units=128 dae:units=512 dae:units=256"),
        (lz.Profile(5000, 16, bounded=True), "pca:units=16,whiten=0.5 dae:units=256 dae:units=256"),
        (
            lz.Profile(100, 9000, bounded=True, filled=40, counts=True),
            "pca:units=50 dae:units=50 dae:units=50",
        ),
    ],
)
def test_it_suits_the_data_and_says_what_it_chose(profile, expected, capsys):
    levels = plan(["auto"], profile, 0)
    assert capsys.readouterr().err.endswith(f"auto chose: {expected}\n")
    assert len(levels) == len(expected.split())


def test_on_few_rows_it_does_not_hold_them(rng):
    stack = lz.pretrain("auto", x := rng.normal(size=(12, 3)))
    assert not any(stage.holds_rows for stage in stack.stages)
    assert np.isfinite(stack.inverse_transform(stack.transform(x))).all()
