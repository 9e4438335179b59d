"""One fine-tuning of one model."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import msgspec
import numpy as np
import scipy.special
from keras import ops

from layerzoo.data import Rows
from layerzoo.data.spool import cache_codes
from layerzoo.engine.feed import Examples
from layerzoo.engine.gradients import variables_used
from layerzoo.engine.rowwise import Rowwise
from layerzoo.layers.protocol import Tensor, Variable
from layerzoo.models.finetuned import FineTuned
from layerzoo.models.span import spans
from layerzoo.ops import dense
from layerzoo.records import Run
from layerzoo.training import head
from layerzoo.training.descent import USUAL_SIZE, Stopping, descend, natural_size
from layerzoo.training.noise import drop, worsen
from layerzoo.training.resuming import Checkpoints
from layerzoo.training.settings import Settings

type Loss = Callable[[Tensor, Tensor], Tensor]

# Consistency multiplies logits by this much, and runs this many times the epochs of a lesson.
# Harder sharpening would fix its early mistakes in place.
_SHARPENING, _LESSONS_OF_CONSISTENCY = 1.3, 2


class Labelled(NamedTuple):
    """Rows as the stack takes them, their codes at the tuner's cut, and their targets. An
    autoencoder's targets are the rows themselves."""

    raw: Rows
    rows: Rows
    targets: np.ndarray | None

    def subset(self, index: np.ndarray) -> Labelled:
        targets = None if self.targets is None else self.targets[index]
        return Labelled(self.raw.subset(index), self.rows.subset(index), targets)


class Fit(NamedTuple):
    """A run, the epoch that was kept, and the task's `misses` on any validation rows."""

    run: Run
    epoch: int
    misses: np.ndarray


class Tuner:
    """Trains a model's head, and its stages above the lowest `frozen`."""

    def __init__(
        self, model: FineTuned, frozen: int, settings: Settings, checkpoints: Checkpoints | None
    ) -> None:
        self.model, self.task, self.settings = model, model.objective, settings
        self._tuned, self._checkpoints = model.stages[frozen:], checkpoints
        self._head_size = USUAL_SIZE
        self.tunes_layers = bool(self._tuned)
        # An autoencoder is compared with its input, so its frozen stages run in every step.
        # So do those whose codes are too many to keep: of patches, or for a wide head.
        ends = [end for end, _ in spans(model.stages) if end <= frozen]
        self._cut = 0 if self.task.decodes or settings.solves_wide_head else max(ends, default=0)
        self._rng = keras.random.SeedGenerator(settings.seed % 2**31)
        self._features = self._rowwise(lambda x: model.above(self._prepare(x), self._cut))
        self._outputs = self._rowwise(self._outputs_and_own_targets)
        self._below = self._rowwise(lambda x: model.below(x, self._cut))

    def labelled(self, raw: Rows, targets: np.ndarray | None) -> Labelled:
        """What the frozen stages make of the rows is computed once, here."""
        if not self._cut:
            return Labelled(raw, raw, targets)
        width = self.model.body.units(self._cut) if self._tuned else self.model.kernel.shape[0]
        return Labelled(raw, cache_codes(self._below.batches(raw, "frozen layers"), width), targets)

    def codes(self, rows: Rows) -> Any:
        """What the head reads, as a dense or a CSR matrix."""
        codes = cache_codes(self._features.batches(rows, "head"), self.model.kernel.shape[0])
        return codes.block(slice(None))

    def outputs(self, examples: Labelled) -> np.ndarray:
        """The model's raw outputs. A shortcut reads the rows below the cut."""
        batches, model = self._outputs.batches(examples.rows, "validation"), self.model
        outputs = np.concatenate([batch[0] for batch in batches])
        if model.head.shortcut:
            outputs += model.body.scaled(examples.raw) @ np.asarray(model.shortcut)
        return outputs

    def scale_outputs(self, factor: float) -> None:
        for weight in (self.model.kernel, self.model.bias) if factor != 1 else ():
            weight.assign(factor * weight)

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
    ) -> Fit:
        """The head alone, and then all together."""
        if train.targets is not None:
            self._solve_head(train, self.model.classes)
        stopping = Stopping(lambda: self._errors(validation), margin) if validation else None
        loss = self._noisy(self.task.loss)
        run, epoch = self._descend(loss, train, self.settings, "fine-tuning", stopping, stop_after)
        return Fit(run, epoch, stopping.without_hindsight() if stopping else np.zeros(0))

    def imitate(self, lesson: Labelled, title: str, share: float = 1.0) -> Run:
        """`fit` for a share of the epochs, where the targets are a teacher's raw outputs."""
        self._solve_head(lesson, None)
        return self._descend(self._noisy(self.task.imitation), lesson, self._for(share), title)[0]

    def make_consistent(self, lesson: Labelled, reach: float) -> Run:
        """Train a classifier to give its own answers, sharpened, on rows that are moved to change
        them most. That pushes the borders between classes into the gaps between clusters.

        Miyato, Maeda, Koyama and Ishii, "Virtual Adversarial Training".

        Args:
            reach: How far rows are moved, as a share of their spread.
        """
        shares = scipy.special.softmax(np.asarray(lesson.targets), axis=1).mean(axis=0)
        log_shares = np.log(shares + 1e-6)

        def loss(batch: Any) -> Tensor:
            own = ops.stop_gradient(self._forward(batch[0]))
            # The classes keep the shares that the teachers gave them, or one would swallow others.
            own += log_shares - ops.log(ops.mean(ops.softmax(own), axis=0) + 1e-6)

            def disagreement(rows: Tensor) -> Tensor:
                return self.task.imitation(self._forward(rows), _SHARPENING * own)

            return disagreement(worsen(batch[0], disagreement, reach))

        return self._descend(loss, lesson, self._for(_LESSONS_OF_CONSISTENCY), "consistency")[0]

    def _for(self, lessons: float) -> Settings:
        epochs = math.ceil(lessons * self.settings.epochs)
        return msgspec.structs.replace(self.settings, epochs=epochs)

    def _descend(
        self,
        loss: Callable[[Any], Tensor],
        train: Labelled,
        settings: Settings,
        title: str,
        stopping: Stopping | None = None,
        stop_after: int | None = None,
    ) -> tuple[Run, int]:
        (_, rows, targets), model = train, self.model
        sizes = [(weight, natural_size(weight)) for weight in self._body_weights(rows)]
        if targets is not None:
            sizes += [(model.kernel, self._head_size), (model.bias, USUAL_SIZE)]
        examples = Examples(rows, None if targets is None else Rows(targets), self._prepare)
        others = [self._rng.state, *(v for s in model.stages[self._cut :] for v in s.variables)]
        checkpoint, stored = None, list(model.named_weights().values())
        if self._checkpoints:
            checkpoint = self._checkpoints.next(stored, targets, settings, title, stop_after)
        return descend(
            loss, sizes, others, examples, settings, title, stopping, stop_after, checkpoint
        )

    def _rowwise(self, function: Any) -> Rowwise:
        # The rows come from `rows_of`, so they are ragged if the bottom stage takes them so.
        return self.model.rowwise(function, ragged=True)

    def _prepare(self, x: Any) -> Any:
        return self.model.prepare(x, self._cut)

    def _body_weights(self, rows: Rows) -> list[Variable]:
        if not self._tuned:
            return []
        read, _ = variables_used(self._outputs_and_own_targets, rows.read(slice(0, 2)))
        return [w for stage in self._tuned for w in stage.tuned_weights() if id(w) in read]

    def _solve_head(self, train: Labelled, classes: np.ndarray | None) -> None:
        order = np.random.default_rng(self.settings.seed).permutation(len(train.rows))
        _, rows, targets = train.subset(np.sort(order[: head.MOST_ROWS]))
        assert targets is not None
        kernel, bias = head.solve_head(codes := self.codes(rows), targets, classes)
        self.model.kernel.assign(kernel)
        self.model.bias.assign(bias)
        values = codes if isinstance(codes, np.ndarray) else codes.data
        # The size of weights that would give outputs of about 1.
        self._head_size = 1 / max(1e-6, math.sqrt(np.square(values).sum() / len(rows)))

    def _forward(self, x: Any, dropout: float = 0.0) -> Tensor:
        def noise(h: Tensor) -> Tensor:
            acts = dropout and h.shape[1] >= self.settings.fewest_to_drop
            return drop(h, dropout, self._rng) if acts else h

        return self.model.read_out(self.model.above(x, self._cut, noise))

    def _noisy(self, compare: Loss) -> Callable[[Any], Tensor]:
        """The loss of a batch under the noise that the settings ask for."""

        def loss(batch: Any) -> Tensor:
            x, targets = (batch, dense(batch)) if self.task.decodes else batch
            settings = self.settings
            # With no stage to train, the input is the codes of hidden units.
            x = drop(x, settings.masking if self._tuned else settings.dropout, self._rng)
            x = worsen(x, lambda rows: compare(self._forward(rows), targets), settings.adversarial)
            return compare(self._forward(x, settings.dropout), targets)

        return loss

    def _outputs_and_own_targets(self, rows: Any) -> tuple[Tensor, ...]:
        x = self._prepare(rows)
        return (self._forward(x), dense(x)) if self.task.decodes else (self._forward(x),)

    def _errors(self, validation: Labelled) -> np.ndarray:
        """The task's errors, above its misses."""
        errors, done = [], 0
        for outputs, *own in self._outputs.batches(validation.rows, "validation"):
            targets = own[0] if validation.targets is None else validation.targets[done:]
            measures = (self.task.errors, self.task.misses)
            errors.append([measure(outputs, targets[: len(outputs)]) for measure in measures])
            done += len(outputs)
        return np.concatenate(errors, axis=1)
