"""The contract that every layer keeps, as rules that can be run."""

import functools
import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from keras import ops

from layerzoo.errors import LayerzooError, unknown
from layerzoo.layers import registry
from layerzoo.layers.base import LayerBase
from layerzoo.layers.building import config_of
from layerzoo.layers.hints import hints_of
from layerzoo.layers.protocol import PretrainableLayer, Tensor
from layerzoo.layers.sparse import SparseCodes, to_csr
from layerzoo.models.stack import Stack
from layerzoo.testing.runtime import run_saved_model
from layerzoo.training import planning
from layerzoo.training.stacker import pretrain
from layerzoo.zoo.export import export

_SEED = 7


class ContractError(LayerzooError):
    """A layer broke the rule named in `rule`."""

    def __init__(self, message: str, rule: str = "") -> None:
        super().__init__(message)
        self.rule = rule


class Rule(NamedTuple):
    promise: str
    repair: str
    holds: Callable[[_Trial], bool]


def check_layer(
    layer: Any, *, rules: Iterable[str] | None = None, report: Callable[[str], Any] | None = None
) -> None:
    """Train a layer on a little data, and check that it keeps the contract.

    Args:
        layer: A layer or a spec. It is left unchanged.
        rules: The names in `RULES` to check. By default all.
        report: Called with a line for each rule that holds.

    Raises:
        ContractError: With the first rule that is broken, and its repair.
    """
    (layer,) = planning.as_list(layer)
    trial = _Trial(registry.layer(layer) if isinstance(layer, str) else layer)
    for name in rules or RULES:
        if name not in RULES:
            raise unknown("rule", name, RULES)
        rule, cause = RULES[name], None
        try:
            holds = rule.holds(trial)
        except Exception as error:
            holds, cause = False, error
        if not holds:
            detail = (
                f" ({type(cause).__name__}: {' '.join(str(cause).split())[:300]})" if cause else ""
            )
            breach = f"{type(trial.layer).__name__} breaks the rule {name!r}"
            raise ContractError(
                f"{breach}: {rule.promise}{detail}. {rule.repair}.", name
            ) from cause
        if report:
            report(f"ok  {name}: {rule.promise}")


class _Stretch(LayerBase):
    """A neighbour whose codes are of another width, signed, and far outside [0, 1]."""

    def build(self, input_shape: tuple[int | None, int]) -> None:
        self.units = 40
        self.kernel = self.add_weight(
            shape=(input_shape[-1], self.units), initializer="glorot_uniform"
        )

    def call(self, x: Tensor) -> Tensor:
        return 10 * ops.matmul(x, self.kernel)

    def pretrain_start(self, data: Any) -> None:
        self.kernel.assign(self.kernel / (1 + np.abs(data.sample(8)).mean()))


class _Trial:
    def __init__(self, layer: PretrainableLayer) -> None:
        self.layer = layer
        rng = np.random.default_rng(0)
        patterns = rng.random((6, 48)) < 0.4
        self.x = np.clip(
            patterns[rng.integers(6, size=200)] + rng.normal(0, 0.2, (200, 48)), 0, 1
        ).astype("float32")

    def train(self) -> Stack:
        return pretrain(self.layer, self.x, seed=_SEED)

    @functools.cached_property
    def stack(self) -> Stack:
        return self.train()

    @functools.cached_property
    def codes(self) -> np.ndarray:
        return _dense(self.stack.transform(self.x))

    def agrees(self, codes: Any, rows: Any = slice(None)) -> bool:
        tolerance = 1e-4 * max(1, np.abs(self.codes).max())
        return _dense(codes).shape == self.codes[rows].shape and np.allclose(
            _dense(codes), self.codes[rows], 0, tolerance
        )


def _dense(codes: Any) -> np.ndarray:
    return codes.toarray() if scipy.sparse.issparse(codes) else codes


def _trains(trial: _Trial) -> bool:
    return (
        trial.codes.ndim == 2
        and len(trial.codes) == len(trial.x)
        and bool(np.isfinite(trial.codes).all())
    )


def _learns(trial: _Trial) -> bool:
    fresh = planning.plan([trial.layer], trial.stack.stages[0].record.input, _SEED)[0].layer
    pairs = zip(
        hints_of(fresh).stored_weights, hints_of(trial.stack[0]).stored_weights, strict=True
    )
    return not all(np.array_equal(*map(ops.convert_to_numpy, pair)) for pair in pairs)


def _repeats(trial: _Trial) -> bool:
    again, first = trial.train().arrays(), trial.stack.arrays()
    return all(np.allclose(again[name], first[name], 1e-4, 1e-5) for name in first)


def _is_rowwise(trial: _Trial) -> bool:
    transform = trial.stack.transform
    beside_outlier = np.vstack([trial.x[:1], np.full_like(trial.x[:1], 100)])
    return (
        trial.agrees(transform(trial.x[::-1]), slice(None, None, -1))
        and trial.agrees(transform(trial.x[:1]), slice(1))
        and trial.agrees(transform(beside_outlier)[:1], slice(1))
    )


def _round_trips(trial: _Trial) -> bool:
    config = config_of(trial.stack[0])
    same_config = config_of(trial.layer.from_config(json.loads(json.dumps(config))))
    restored = Stack.restore(trial.stack.records(), trial.stack.arrays(), [type(trial.layer)])
    return json.dumps(same_config) == json.dumps(config) and trial.agrees(
        restored.transform(trial.x)
    )


def _serves(trial: _Trial) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        export(trial.stack, Path(folder))
        if sys.platform != "linux":
            return (Path(folder) / "saved_model.pb").exists()
        (outputs,) = run_saved_model(folder, trial.x)
    return trial.agrees(
        outputs["features"]
        if "features" in outputs
        else to_csr(SparseCodes(**outputs), trial.stack.units())
    )


def _stacks(trial: _Trial) -> bool:
    codes = pretrain([_Stretch(), trial.layer, _Stretch()], trial.x).transform(trial.x)
    return bool(np.isfinite(codes).all() and np.ptp(codes, axis=0).any())


RULES = {
    "trains": Rule(
        "it trains, and gives one finite row of codes for each row",
        "Create all state in build, and write call and the training step in keras.ops",
        _trains,
    ),
    "learns": Rule(
        "training changes its weights",
        "Assign to them in pretrain_step, or read them in pretrain_loss",
        _learns,
    ),
    "seeds": Rule(
        "the same seed gives the same weights",
        "Draw from self.rng, or seed NumPy with self.seed",
        _repeats,
    ),
    "rows": Rule(
        "a row's code is the same in every batch",
        "Keep noise and batch statistics out of call; freeze them in pretrain_end",
        _is_rowwise,
    ),
    "round-trip": Rule(
        "its config and weights make the same layer again",
        "Keep what it learns in stored weights, and make its options JSON values",
        _round_trips,
    ),
    "serving": Rule(
        "its export gives the same codes in TensorFlow's C++ runtime",
        "Use only keras.ops in call, with no Python callbacks, XLA or fixed batch size",
        _serves,
    ),
    "stacking": Rule(
        "it trains above and below other layers",
        "Size its weights from input_shape, and declare the input_range that it needs",
        _stacks,
    ),
}
