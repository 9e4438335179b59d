import pytest
from sklearn import datasets
from sklearn.model_selection import train_test_split

import layerzoo as lz
from tests.helpers import FAMILIES, probe


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("table", ["iris", "wine", "breast_cancer"])
def test_default_codes_of_real_tables_are_as_useful_as_the_table(name, table):
    train, test, train_labels, test_labels = train_test_split(
        *getattr(datasets, f"load_{table}")(return_X_y=True), test_size=0.5, random_state=0
    )
    stack = lz.pretrain(name, train)
    score = probe(stack.transform(train), train_labels, stack.transform(test), test_labels)
    assert score >= probe(train, train_labels, test, test_labels, standardise=True) - 0.03
