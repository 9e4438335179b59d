"""One fine-tuning of one model."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np

from layerzoo.data import Dataset, Rows
from layerzoo.data.spool import cache_codes
from layerzoo.engine.feed import Examples
from layerzoo.engine.gradients import variables_used
from layerzoo.engine.rowwise import Rowwise
from layerzoo.layers.protocol import Tensor, Variable
from layerzoo.models.finetuned import FineTuned
from layerzoo.ops import dense
from layerzoo.records import Run
from layerzoo.training import head
from layerzoo.training.descent import USUAL_SIZE, Stopping, descend, natural_size
from layerzoo.training.noise import drop, worsen
from layerzoo.training.settings import Settings


class Labelled(NamedTuple):
    """Codes at the tuner's cut, and their targets. An autoencoder's are the rows themselves."""

    rows: Rows
    targets: np.ndarray | None

    def subset(self, index: np.ndarray) -> "Labelled":
        targets = None if self.targets is None else self.targets[index]
        return Labelled(self.rows.subset(index), targets)


class Tuner:
    """Trains a model's head, and its stages above the lowest `frozen`."""

    def __init__(self, model: FineTuned, frozen: int, settings: Settings) -> None:
        self.model, self.task, self.settings = model, model.objective, settings
        self._tuned = model.stages[frozen:]
        # An autoencoder is compared with its input, so its frozen stages run in every step.
        self._cut = 0 if self.task.decodes else frozen
        self._rng = keras.random.SeedGenerator(settings.seed % 2**31)
        self._features = self._rowwise(lambda x: model.above(self._prepare(x), self._cut))
        self._outputs = self._rowwise(self._outputs_and_own_targets)

    def labelled(self, dataset: Dataset, index: Any, targets: np.ndarray | None) -> Labelled:
        """Some rows of a dataset. What the frozen stages make of them is computed once, here."""
        model, rows = self.model, self.model.rows_of(dataset).subset(index)
        if self._cut:
            below = self._rowwise(lambda x: model.below(x, self._cut))
            width = model.body.units(self._cut) if self._tuned else model.kernel.shape[0]
            rows = cache_codes(below.batches(rows, "frozen layers"), width)
        return Labelled(rows, targets)

    def forget(self, example: Rows) -> None:
        """Start the stages at random, as a control for what pretraining gave."""
        rng = np.random.default_rng(self.settings.seed)
        for weight in self._body_weights(example):
            limit = math.sqrt(6 / sum(weight.shape)) if weight.ndim > 1 else 0  # Glorot's.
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
            sizes += [(model.kernel, self._solve_head(train)), (model.bias, USUAL_SIZE)]
        examples = Examples(rows, None if targets is None else Rows(targets), self._prepare)
        others = [self._rng.state, *(v for s in model.stages[self._cut :] for v in s.variables)]
        stopping = Stopping(lambda: self._errors(validation), margin) if validation else None
        return descend(
            self._loss, sizes, others, examples, self.settings, "fine-tuning", stopping, stop_after
        )

    def _rowwise(self, function: Any) -> Rowwise:
        # The rows come from `rows_of`, so they are ragged if the bottom stage takes them so.
        return Rowwise(function, self.model.variables, self.model.working_bytes(ragged=True))

    def _prepare(self, x: Any) -> Any:
        return self.model.prepare(x, self._cut)

    def _body_weights(self, rows: Rows) -> list[Variable]:
        if not self._tuned:
            return []
        read, _ = variables_used(self._outputs_and_own_targets, rows.read(slice(0, 2)))
        return [w for stage in self._tuned for w in stage.tuned_weights() if id(w) in read]

    def _solve_head(self, train: Labelled) -> float:
        """Returns the size of weights that would give outputs of about 1."""
        order = np.random.default_rng(self.settings.seed).permutation(len(train.rows))
        (rows, targets), model = train.subset(np.sort(order[: head.MOST_ROWS])), self.model
        assert targets is not None
        codes = cache_codes(self._features.batches(rows, "head"), model.kernel.shape[0])
        kernel, bias = head.solve_head(codes.block(slice(None)), targets, model.classes)
        model.kernel.assign(kernel)
        model.bias.assign(bias)
        return 1 / max(1e-6, math.sqrt(np.square(codes.values).sum() / len(codes)))

    def _loss(self, batch: Any) -> Tensor:
        x, targets = (batch, dense(batch)) if self.task.decodes else batch
        model, settings = self.model, self.settings

        def loss(rows: Any, dropout: float = 0.0) -> Tensor:
            def noise(h: Tensor) -> Tensor:
                acts = dropout and h.shape[1] >= settings.fewest_to_drop
                return drop(h, dropout, self._rng) if acts else h

            return self.task.loss(model.read_out(model.above(rows, self._cut, noise)), targets)

        # With no stage to train, the input is the codes of hidden units.
        x = drop(x, settings.masking if self._tuned else settings.dropout, self._rng)
        return loss(worsen(x, loss, settings.adversarial), settings.dropout)

    def _outputs_and_own_targets(self, rows: Any) -> tuple[Tensor, ...]:
        x = self._prepare(rows)
        outputs = self.model.read_out(self.model.above(x, self._cut))
        return (outputs, dense(x)) if self.task.decodes else (outputs,)

    def _errors(self, validation: Labelled) -> np.ndarray:
        errors, done = [], 0
        for outputs, *own in self._outputs.batches(validation.rows, "validation"):
            targets = own[0] if validation.targets is None else validation.targets[done:]
            errors.append(self.task.errors(outputs, targets[: len(outputs)]))
            done += len(outputs)
        return np.concatenate(errors)
