"""The base class that keeps layers short."""

import math
import random
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self

import keras

from layerzoo.layers.protocol import InputRange, trains_by_steps
from layerzoo.options import (
    REQUIRED,
    Count,
    Natural,
    Option,
    Positive,
    check_options,
    options_of,
    plain,
)
from layerzoo.profile import Profile

_STEP_OPTIONS = ("epochs", "batch_size", "learning_rate")
_SHARED_OPTIONS = (*_STEP_OPTIONS, "seed")
_KERAS_OPTIONS = ("name", "dtype", "trainable")


class LayerBase(keras.layers.Layer):
    """A Keras layer with all of `PretrainableLayer` but the mathematics.

    The arguments of a subclass's `__init__` are its options. They are checked against their
    annotations and become the config. Class attributes set the defaults of the shared options.

    Args:
        epochs: Passes over the data. By default `usual_epochs`, or more if small data would
            otherwise get fewer than `min_steps` updates.
        batch_size: Rows in a step.
        learning_rate: The size of a step.
        seed: Seeds `self.rng`. By default it derives from the seed of the stack.

    Attributes:
        rng: The seed generator to pass to `keras.random`.
        progress: A variable that the engine raises from 0 to 1 over the training, for schedules.
    """

    epochs: Any = None
    batch_size: Any = 128
    learning_rate: Any = 3e-3
    usual_epochs: ClassVar[int] = 10
    min_steps: ClassVar[int] = 1000

    input_range: InputRange = "any"
    accepts_sparse = False
    differentiable = True
    stores_training_rows = False

    _shared: Mapping[str, Any] = MappingProxyType({})

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        options = cls.options()
        given = dict(zip(options_of(cls.__init__), args, strict=False)) | kwargs
        given = {name: value for name, value in given.items() if name not in _KERAS_OPTIONS}
        checked = check_options(cls.__name__, given, options)
        layer = super().__new__(cls, *args, **kwargs)
        defaults = {name: o.default for name, o in options.items() if o.default is not REQUIRED}
        # Keras would wrap a dict that it sees assigned, and JSON would not take the wrapper.
        object.__setattr__(layer, "_config", defaults | checked)
        return layer

    def __init__(
        self,
        *,
        epochs: Count | None = None,
        batch_size: Count | None = None,
        learning_rate: Positive | None = None,
        seed: Natural | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.epochs = epochs or self.epochs
        self.batch_size = batch_size or self.batch_size
        self.learning_rate = learning_rate or self.learning_rate
        self.seed = seed
        for name, value in self._shared.items():
            setattr(self, name, value)
        self.input_profile = Profile(rows=0, columns=0)
        self.rng = keras.random.SeedGenerator(
            random.randrange(2**31) if self.seed is None else int(self.seed) % 2**31
        )
        object.__setattr__(self, "_pretrain_weights", {})
        self.progress = self.add_pretrain_weight((), "zeros", "progress", stored=False)

    @classmethod
    def options(cls) -> dict[str, Option]:
        """Every option with its default: the class's own first, then those that it inherits."""
        found: dict[str, Option] = {}
        for ancestor in cls.__mro__[: cls.__mro__.index(LayerBase)]:
            if "__init__" in vars(ancestor):
                found |= {
                    k: v
                    for k, v in options_of(vars(ancestor)["__init__"]).items()
                    if k not in found
                }
        for name, option in options_of(LayerBase.__init__).items():
            if name not in _STEP_OPTIONS or trains_by_steps(cls):
                found.setdefault(name, option._replace(default=getattr(cls, name, None)))
        return {name: option for name, option in found.items() if name not in _KERAS_OPTIONS}

    def get_config(self) -> dict[str, Any]:
        shared = {name: getattr(self, name) for name in _SHARED_OPTIONS if name in self._config}
        return self._config | {name: plain(value) for name, value in shared.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """A subclass's `__init__` may fix an option, or take no `**kwargs`. So it gets only those
        that differ from their defaults, and the shared options go past it."""
        options, named = cls.options(), options_of(cls.__init__)
        # This also keeps a stored config from reaching Keras's own options.
        config = check_options(cls.__name__, config, options)
        shared = {name: config[name] for name in _SHARED_OPTIONS if config.get(name) is not None}
        own = {
            name: value
            for name, value in config.items()
            if name in named or (name not in _SHARED_OPTIONS and value != options[name].default)
        }
        layer = cls.__new__(cls, **own)
        object.__setattr__(layer, "_shared", shared)
        cls.__init__(layer, **own)
        return layer

    def __reduce__(self) -> tuple[Any, ...]:
        # Keras would pickle by the class's name, which only a registered class can be found by.
        weights = self.get_weights() if self.built else None
        return _restore, (type(self), self.get_config(), self.input_profile, weights)

    def add_pretrain_weight(
        self,
        shape: tuple[int, ...],
        initializer: Any = "zeros",
        name: str | None = None,
        *,
        stored: bool = True,
        **kwargs: Any,
    ) -> keras.Variable:
        """Add state that is neither served nor fine-tuned, such as a decoder's bias.

        If `pretrain_loss` reads a stored one and does not assign to it, it is optimised too.

        Args:
            stored: Whether the zoo keeps it. Pass `False` for scratch state, such as momentum.
        """
        weight = self.add_weight(
            shape=shape, initializer=initializer, name=name, trainable=False, **kwargs
        )
        self._pretrain_weights[id(weight)] = stored
        return weight

    @property
    def stored_weights(self) -> list[keras.Variable]:
        """The weights that the zoo keeps."""
        return [w for w in self.weights if self._pretrain_weights.get(id(w), True)]

    @property
    def learned_weights(self) -> list[keras.Variable]:
        """The weights that a gradient may move in pretraining."""
        return [
            w
            for w in self.weights
            if w.trainable or (self._pretrain_weights.get(id(w)) and "float" in w.dtype)
        ]

    def defaults_for(self, profile: Profile) -> dict[str, Any]:
        if not trains_by_steps(self):
            return {}
        steps_per_epoch = math.ceil(profile.rows / (self.batch_size or profile.rows))
        return {"epochs": max(self.usual_epochs, math.ceil(self.min_steps / steps_per_epoch))}

    def output_profile(self, profile: Profile) -> Profile:
        return Profile(profile.rows, getattr(self, "units", None) or profile.columns)

    def memory_needed(self, profile: Profile) -> dict[str, float]:
        units = self.output_profile(profile).columns if hasattr(self, "units") else 0
        batch = min(self.batch_size or profile.rows, profile.rows)
        # Weights, their gradient and two moments, and a copy of each in flight.
        return {
            "units": 28 * profile.columns * units,
            "batch_size": 16 * batch * (profile.columns + units),
        }

    def rows_needed(self, profile: Profile) -> int:
        return profile.rows

    def working_bytes(self) -> int:
        return 2 * self.input_profile.row_bytes + self.output_profile(self.input_profile).row_bytes


def _restore(
    cls: type[LayerBase], config: dict[str, Any], profile: Profile, weights: Any
) -> LayerBase:
    layer = cls.from_config(config)
    if weights is not None:
        layer.input_profile = profile
        layer.build((None, profile.columns))
        layer.set_weights(weights)
    return layer
