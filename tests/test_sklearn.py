import pickle

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import layerzoo as lz
from layerzoo.sklearn import StackClassifier, StackRegressor, StackTransformer


@pytest.mark.slow
@parametrize_with_checks(
    [
        StackTransformer("rfn:units=8,epochs=2"),
        StackClassifier("pca", epochs=3),
        StackRegressor("pca", epochs=3),
    ]
)
def test_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_a_pipeline_in_a_parallel_grid_search():
    pipeline = make_pipeline(StackTransformer("rfn"), LogisticRegression())
    grid = {"stacktransformer__layers": ["rfn:units=1", [lz.layer("rfn", units=16)]]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(
        *load_iris(return_X_y=True)
    )
    assert search.best_index_ == 1
    assert search.best_score_ > 0.85


def test_pandas_output_and_pickling():
    x, y = load_iris(return_X_y=True, as_frame=True)
    codes = (
        StackTransformer("rfn:units=2").set_output(transform="pandas").fit_transform(x.iloc[::-1])
    )
    assert (list(codes.columns), codes.index[0]) == (
        ["stacktransformer0", "stacktransformer1"],
        149,
    )
    classifier = StackClassifier("rfn:units=16", epochs=5).fit(x, y.map("class {}".format))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(classifier)).predict(x), classifier.predict(x)
    )
    assert classifier.score(x, y.map("class {}".format)) == pytest.approx(1, abs=0.12)
