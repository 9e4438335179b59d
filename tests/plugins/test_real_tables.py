import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.preprocessing import scale

import layerzoo as lz
from tests.helpers import FAMILIES


def accuracy(x, y):
    """Over several splits: on one, the noise of so few rows would exceed the margin."""
    splits = RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0)
    return cross_val_score(LogisticRegression(max_iter=500), x, y, cv=splits).mean()


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("table", ["iris", "wine", "breast_cancer"])
def test_default_codes_of_real_tables_are_as_useful_as_the_table(name, table):
    x, y = getattr(datasets, f"load_{table}")(return_X_y=True)
    assert accuracy(lz.pretrain(name, x).transform(x), y) >= accuracy(scale(x), y) - 0.03
