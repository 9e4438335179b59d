"""One fine-tuning of one model."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.data import Rows
from layerzoo.data.spool import cache_codes
from layerzoo.engine.feed import Examples
from layerzoo.engine.gradients import variables_used
from layerzoo.engine.rowwise import Rowwise
from layerzoo.layers.protocol import Tensor
from layerzoo.models.finetuned import FineTuned
from layerzoo.ops import project
from layerzoo.records import Run
from layerzoo.training import head
from layerzoo.training.descent import USUAL_SIZE, Stopping, descend, natural_size
from layerzoo.training.noise import drop, worsen
from layerzoo.training.settings import Settings

Labelled = tuple[Rows, np.ndarray | None]

# Dropping one of a few units would drop what no other unit knows.
_FEWEST_TO_DROP = 64
_SMOOTHING = 0.01


class Tuner:
    """Trains a model's head, and its stages above the lowest `frozen`."""

    def __init__(self, model: FineTuned, frozen: int, settings: Settings) -> None:
        self.model, self.frozen, self.settings = model, frozen, settings
        self.stages = list(model.stages)[frozen:]
        self.rng = keras.random.SeedGenerator(settings.seed % 2**31)
        size = (model.variables, model.working_bytes())
        self._features = Rowwise(lambda x: self._encode(self._prepare(x)), *size)
        self._outputs = Rowwise(self._outputs_to_score, *size)

    def frozen_codes(self, rows: Rows) -> Rows:
        """What the frozen stages make of raw rows. It is computed once, and trained on."""
        model = self.model
        if not self.frozen or model.task == "reconstruct":
            return rows
        function = (lambda x: model.body.encode(x, self.frozen)) if self.stages else model.features
        width = model.body.units(self.frozen) if self.stages else model.kernel.shape[0]
        return cache_codes(
            Rowwise(function, model.variables, model.working_bytes()).batches(
                rows, "frozen layers"
            ),
            width,
        )

    def forget(self, example: Rows) -> None:
        """Start the stages at random, as a control for what pretraining gave."""
        rng = np.random.default_rng(self.settings.seed)
        for weight in self._body_weights(example):
            limit = math.sqrt(6 / sum(weight.shape)) if weight.ndim > 1 else 0
            weight.assign(rng.uniform(-limit, limit, weight.shape))

    def fit(
        self,
        train: Labelled,
        validation: Labelled | None,
        margin: float = 0.0,
        stop_after: int | None = None,
    ) -> tuple[Run, int]:
        """The head alone, and then all together. Returns the run, and the epoch that was kept."""
        (rows, targets), model = train, self.model
        sizes = [(weight, natural_size(weight)) for weight in self._body_weights(rows)]
        if targets is not None:
            sizes += [(model.kernel, self._solve_head(rows, targets)), (model.bias, USUAL_SIZE)]
        examples = Examples(rows, None if targets is None else Rows(targets), self._prepare)
        others = [self.rng.state, *(v for stage in self._used_stages for v in stage.variables)]
        stopping = Stopping(lambda: self._scores(*validation), margin) if validation else None
        return descend(
            self._loss, sizes, others, examples, self.settings, "fine-tuning", stopping, stop_after
        )

    @property
    def _used_stages(self) -> list[Any]:
        return list(self.model.stages) if self.model.task == "reconstruct" else self.stages

    def _body_weights(self, rows: Rows) -> list[keras.Variable]:
        if not self.stages:
            return []
        weights = [w for stage in self.stages for w in stage.encoder.trainable_weights]
        weights += [
            w for stage in self.stages if stage.decoder for w in stage.decoder.learned_weights
        ]
        read, _ = variables_used(self._outputs_to_score, rows.read(slice(0, 2)))
        return [weight for weight in weights if id(weight) in read]

    def _solve_head(self, rows: Rows, targets: np.ndarray) -> float:
        """Returns the size of weights that would give outputs of about 1."""
        model = self.model
        chosen = np.sort(
            np.random.default_rng(self.settings.seed).permutation(len(rows))[: head.MOST_ROWS]
        )
        codes = cache_codes(
            self._features.batches(rows.subset(chosen), "head"), model.kernel.shape[0]
        )
        classes = None if model.classes is None else len(model.classes)
        kernel, bias = head.solve_head(codes.block(slice(None)), targets[chosen], classes)
        model.kernel.assign(kernel)
        model.bias.assign(bias)
        return 1 / max(1e-6, math.sqrt(np.square(codes.values).sum() / len(codes)))

    def _prepare(self, x: Any) -> Any:
        return self._used_stages[0].prepare(x) if self._used_stages else x

    def _encode(self, x: Any, dropout: float = 0.0) -> Any:
        stages = self._used_stages
        for stage in stages:
            x = stage.encoder.call(x) if stage is stages[0] else stage.call(x)
            if dropout and x.shape[1] >= _FEWEST_TO_DROP:
                x = drop(x, dropout, self.rng)
        return x

    def _predict(self, x: Any, dropout: float = 0.0) -> Tensor:
        """Logits, scaled targets, or the prepared rows rebuilt."""
        h = self._encode(x, dropout)
        if self.model.task != "reconstruct":
            return project(h, self.model.kernel) + self.model.bias
        bottom, *upper = self._used_stages
        for stage in reversed(upper):
            h = stage.decode(h)
        return (bottom.decoder or bottom.encoder).decode(h)

    def _errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One for each row."""
        if self.model.task != "classify":
            combine = ops.mean if self.model.task == "regress" else ops.sum
            return combine(ops.square(outputs - targets), axis=1)
        classes = outputs.shape[1]
        right = ops.cast(targets == ops.arange(classes, dtype="float32"), "float32")
        wanted = right * (1 - _SMOOTHING) + _SMOOTHING / classes
        return -ops.sum(wanted * ops.log_softmax(outputs), axis=1)

    def _loss(self, batch: Any) -> Tensor:
        x, targets = (batch, batch) if self.model.task == "reconstruct" else batch
        settings = self.settings

        def loss(rows: Any, dropout: float = 0.0) -> Tensor:
            return ops.mean(self._errors(self._predict(rows, dropout), targets))

        # With no stage to train, the input is the codes of hidden units.
        x = drop(x, settings.masking if self._used_stages else settings.dropout, self.rng)
        return loss(worsen(x, loss, settings.adversarial), settings.dropout)

    def _outputs_to_score(self, rows: Any) -> Tensor:
        """An autoencoder gives only each row's error: its outputs are as large as the data."""
        outputs = self._predict(x := self._prepare(rows))
        return self._errors(outputs, x) if self.model.task == "reconstruct" else outputs

    def _scores(self, rows: Rows, targets: np.ndarray | None) -> np.ndarray:
        outputs = np.concatenate(list(self._outputs.batches(rows, "validation")))
        if targets is None:
            return outputs
        if self.model.task == "regress":
            return np.square(outputs - targets).mean(axis=1)
        # The Brier score follows the error rate more closely than the log loss, and is as smooth.
        errors = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(errors)), targets[:, 0].astype(int)] -= 1
        return np.square(errors).sum(axis=1)
