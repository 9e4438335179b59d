"""Stacks as scikit-learn estimators."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
    clone,
)
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

import layerzoo as lz
from layerzoo.data.labels import labels_of_values
from layerzoo.layers.building import config_of
from layerzoo.layers.registry import entry_of, find
from layerzoo.layers.specs import format_spec, parse_spec
from layerzoo.models.model import Model
from layerzoo.options import check_options, plain
from layerzoo.records import TaskName
from layerzoo.zoo.names import Ref, is_versioned
from layerzoo.zoo.publishing import is_trained

_BLOCK_ROWS = 64
_CHECKS: dict[str, Any] = {"accept_sparse": "csr", "dtype": "numeric"}


def _with_option(layers: Any, key: str, value: Any) -> list[Any]:
    """A copy of the layers, in which one has another value for one option."""
    items = list(layers) if isinstance(layers, list | tuple) else [layers]
    which, _, option = key.removeprefix("layers__").rpartition("__")
    names = [parse_spec(i)[0] if isinstance(i, str) else entry_of(type(i)).name for i in items]
    found = [at for at, name in enumerate(names) if which in (str(at), name, "")]
    if len(found) != 1 or is_trained(items[found[0]]):
        raise lz.LayerzooError(
            f"{key} must name one untrained layer among {', '.join(names)}. Give its position, as "
            f"in layers__{len(items) - 1}__{option}."
        )
    at = found[0]
    item, change = items[at], {option: plain(value)}
    if isinstance(item, str):
        change = check_options(names[at], change, find(names[at]).options)
        items[at] = format_spec(names[at], parse_spec(item)[1] | change)
    else:
        items[at] = type(item).from_config(config_of(item) | change)
    return items


class _StackEstimator(BaseEstimator):
    layers: Any
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """`layers__0__units` or `layers__dae__units` sets one option of one layer or recipe."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("layers__")}
        super().set_params(**params)
        for key, value in nested.items():
            self.layers = _with_option(self.layers, key, value)
        return self

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _checked(self, X: Any, reset: bool) -> Any:
        """A table goes to the stack as it is, with its names, words and empty cells."""
        is_records = isinstance(X, list) and len(X) > 0 and isinstance(X[0], Mapping)
        is_table = hasattr(X, "columns")
        if is_records:
            return X
        return validate_data(self, X, reset=reset, skip_check_array=is_table, **_CHECKS)

    def _apply(self, model: Any, method: Callable[[Any], Any], X: Any) -> Any:
        """scikit-learn wants a row's result the same to the last bit in any batch. Processors round
        the ragged end of a matrix differently, so the rows are filled up to whole blocks."""
        dataset = model.read(self._checked(X, reset=False))
        rows = len(dataset.rows)
        filled = np.resize(np.arange(rows), rows + -rows % _BLOCK_ROWS)
        return method(dataset.subset(filled))[:rows]


class StackTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _StackEstimator):
    """`lz.pretrain` as a transformer.

    Args:
        layers: Specs, layers or a recipe, as for `lz.pretrain`.
        random_state: The seed.

    Attributes:
        stack_: The trained stack, which can be published.
    """

    def __init__(self, layers: Any = "auto", *, random_state: Any = 0) -> None:
        self.layers, self.random_state = layers, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        self.stack_ = lz.pretrain(self.layers, self._checked(X, reset=True), seed=self._seed())
        self._n_features_out = self.stack_.units()
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._apply(self.stack_, self.stack_.transform, X)

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.stack_.inverse_transform(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class _StackPredictor(_StackEstimator):
    """`lz.pretrain` and then `lz.finetune`, as a predictor.

    Args:
        layers: Specs, layers or a recipe, as for `lz.pretrain`. Or a trained stack, or a published
            one as `NAME@VERSION` or `NAME@ALIAS`, which is then not pretrained again.
        unlabelled: A value of `y`, such as -1, that means no label, as `None` and NaN do.
        random_state: The seed. The other options are those of `lz.finetune`.

    Attributes:
        model_: The fine-tuned model, which can be published.
    """

    # The pickle of an estimator from before these options has no value for them.
    unlabelled: Any = None
    teachers: bool | None = None

    def __init__(
        self,
        layers: Any = "auto",
        *,
        unlabelled: Any = None,
        teachers: bool | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
        masking: float | None = None,
        adversarial: float = 0.0,
        freeze: int | None = None,
        validation: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.layers, self.epochs, self.learning_rate = layers, epochs, learning_rate
        self.unlabelled, self.teachers = unlabelled, teachers
        self.dropout, self.masking, self.freeze = dropout, masking, freeze
        self.adversarial, self.validation, self.random_state = adversarial, validation, random_state

    def _given(self, y: Any) -> Any:
        if y is None:
            raise lz.LayerzooError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if self.unlabelled is None:
            return y
        values = np.array(y, object)
        marked = pd.Series(values.ravel()).isin([self.unlabelled]).to_numpy()
        values[marked.reshape(values.shape)] = None
        return values

    def __sklearn_clone__(self) -> Self:
        """A trained stack is shared, since fitting leaves it unchanged."""
        if not isinstance(self.layers, Model):
            return super().__sklearn_clone__()
        return clone(copy.copy(self).set_params(layers=None)).set_params(layers=self.layers)

    def _stack(self, X: Any, seed: int) -> Any:
        is_named = isinstance(self.layers, str) and is_versioned(self.layers)
        if is_named or isinstance(self.layers, Model | Ref):
            return self.layers
        return lz.pretrain(self.layers, X, seed=seed)

    def _fit(self, X: Any, y: Any, task: TaskName) -> Self:
        options, seed = self.get_params(deep=False), self._seed()
        del options["layers"], options["unlabelled"], options["random_state"]
        self.model_ = lz.finetune(self._stack(X, seed), X, y, task=task, seed=seed, **options)
        return self


def _described(role: str) -> str:
    return inspect.cleandoc(_StackPredictor.__doc__ or "").replace("predictor", role, 1)


class StackClassifier(ClassifierMixin, _StackPredictor):
    __doc__ = _described("classifier")

    class_weight: Any = None

    def __init__(
        self,
        layers: Any = "auto",
        *,
        unlabelled: Any = None,
        class_weight: Any = None,
        teachers: bool | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
        masking: float | None = None,
        adversarial: float = 0.0,
        freeze: int | None = None,
        validation: float | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            layers,
            unlabelled=unlabelled,
            teachers=teachers,
            epochs=epochs,
            learning_rate=learning_rate,
            dropout=dropout,
            masking=masking,
            adversarial=adversarial,
            freeze=freeze,
            validation=validation,
            random_state=random_state,
        )
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._checked(X, reset=True), self._given(y)
        labels = column_or_1d(labels_of_values(y), warn=True)
        known = labels[~pd.isna(labels)]
        check_classification_targets(np.array(known.tolist()))
        self._fit(X, labels, "classify")
        # scikit-learn's scores refuse numbers that are held as objects, as they are beside `None`.
        classes = np.asarray(self.model_.classes)
        keeps_type = known.dtype != object or classes.dtype.kind == "U"
        self.classes_ = classes.astype(known.dtype) if keeps_type else classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._apply(self.model_, self.model_.predict, X)

    def predict(self, X: Any) -> np.ndarray:
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]


class StackRegressor(RegressorMixin, _StackPredictor):
    __doc__ = _described("regressor")

    def fit(self, X: Any, y: Any) -> Self:
        return self._fit(self._checked(X, reset=True), self._given(y), "regress")

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._apply(self.model_, self.model_.predict, X).astype("float64")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
