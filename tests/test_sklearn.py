import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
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


@pytest.mark.parametrize("given", ["trained", "published"])
def test_a_classifier_takes_a_stack_and_a_marker_for_no_label(
    published, small_stack, digits, given
):
    x, y = digits[0][:300], digits[1][:300]
    layers = small_stack if given == "trained" else "digits@1"
    classifier = clone(StackClassifier(layers, unlabelled=-1, epochs=2, validation=0))
    classifier.fit(x, np.where(np.arange(300) < 100, y, -1))
    assert classifier.classes_.tolist() == list(range(10))
    assert classifier.score(x[100:], y[100:]) > 0.85
    assert classifier.model_.provenance.runs[:2] == small_stack.provenance.runs


def test_a_regressor_takes_a_raw_frame_with_unlabelled_rows():
    x, kind = load_iris(return_X_y=True, as_frame=True)
    y = x.pop("petal length (cm)")
    x["kind"] = kind.map("kind {}".format)
    regressor = StackRegressor("pca", unlabelled=-1, epochs=2, validation=0)
    assert regressor.fit(x, y.where(y.index % 3 == 0, -1)).score(x, y) > 0.9


def test_an_estimator_from_before_the_newer_options_can_be_shown_and_cloned():
    old = StackClassifier("pca")
    del old.unlabelled, old.class_weight, old.teachers
    assert repr(clone(pickle.loads(pickle.dumps(old)))) == "StackClassifier(layers='pca')"


def test_a_grid_search_reaches_one_option_of_one_layer(digits):
    layers = ["pca:units=30,whiten=0.5", lz.layer("pca:units=2")]
    pipeline = make_pipeline(StackTransformer(layers), KNeighborsClassifier())
    grid = {"stacktransformer__layers__1__units": np.array([1, 12])}
    search = GridSearchCV(pipeline, grid, cv=2).fit(digits[0][:300], digits[1][:300])
    assert search.best_estimator_[0].stack_.architecture.widths == [30, 12]
    assert layers[1].units == 2
    changed = StackTransformer(["rfn", "dae:level=0.1"]).set_params(layers__dae__units=8)
    assert changed.layers == ["rfn", "dae:level=0.1,units=8"]
    with pytest.raises(lz.LayerzooError, match="Give its position"):
        StackTransformer(layers).set_params(layers__pca__units=8)
    with pytest.raises(lz.LayerzooError, match="Did you mean 'units'"):
        StackTransformer("rfn").set_params(layers__unit=8)
