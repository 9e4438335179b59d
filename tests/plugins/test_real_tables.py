import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from layerzoo.sklearn import StackTransformer
from tests.helpers import FAMILIES


def accuracy(first_step, x, y):
    """Over several splits: on one, the noise of so few rows would exceed the margin."""
    splits = RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0)
    pipeline = make_pipeline(first_step, LogisticRegression(max_iter=500))
    return cross_val_score(pipeline, x, y, cv=splits, error_score="raise").mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("table", ["iris", "wine", "breast_cancer"])
def test_default_codes_of_real_tables_are_as_useful_as_the_table(name, table):
    x, y = getattr(datasets, f"load_{table}")(return_X_y=True)
    assert accuracy(StackTransformer(name), x, y) >= accuracy(StandardScaler(), x, y) - 0.03
