"""The base class that keeps layers short."""

import secrets
from typing import Any, Self

import keras

from layerzoo.layers.building import KERAS_OPTIONS, build_layer
from layerzoo.layers.hints import Hints
from layerzoo.layers.protocol import Variable, trains_by_steps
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

_SHARED_OPTIONS = ("epochs", "batch_size", "learning_rate", "seed")


class LayerBase(Hints, keras.layers.Layer):
    """A `PretrainableLayer` with all but the mathematics. It inherits every default of `Hints`.

    The arguments of a subclass's `__init__` are its options. They are checked against their
    annotations and become the config. Every subclass also takes `seed`, and one that trains by
    steps `epochs`, `batch_size` and `learning_rate`. Class attributes set the defaults of those.

    Args:
        epochs: Passes over the data. By default small data gets more.
        batch_size: Rows in a step.
        learning_rate: The size of a step.
        seed: By default it derives from the seed of the stack.

    Attributes:
        seed: The seed to pass to NumPy.
        rng: The seed generator to pass to `keras.random`.
    """

    seed: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Check and note the options here, since `__init__` belongs to the subclass."""
        given = dict(zip(options_of(cls.__init__), args, strict=False)) | kwargs
        given = {name: value for name, value in given.items() if name not in KERAS_OPTIONS}
        layer = super().__new__(cls, *args, **kwargs)
        # Keras would wrap a dict that it sees assigned, and JSON would not take the wrapper.
        vars(layer).update(_given=check_options(cls.__name__, given, cls.options()), _stored={})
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
        passed = (epochs, batch_size, learning_rate, seed)
        for name, value in zip(_SHARED_OPTIONS, passed, strict=True):
            # What the caller gave wins, even if the subclass does not pass it on.
            value = value if self._given.get(name) is None else self._given[name]
            if value is not None:
                setattr(self, name, value)
        self.rng = keras.random.SeedGenerator(
            secrets.randbits(31) if self.seed is None else int(self.seed) % 2**31
        )
        self.progress = self.add_pretrain_weight((), "zeros", "progress", stored=False)

    @classmethod
    def options(cls) -> dict[str, Option]:
        """Every option with its default: the class's own first, then those that it inherits."""
        found: dict[str, Option] = {}
        for ancestor in cls.__mro__[: cls.__mro__.index(LayerBase)]:
            if "__init__" in vars(ancestor):
                for name, option in options_of(vars(ancestor)["__init__"]).items():
                    found.setdefault(name, option)
        for name, option in options_of(LayerBase.__init__).items():
            if name == "seed" or trains_by_steps(cls):
                found.setdefault(name, option._replace(default=getattr(cls, name)))
        return {name: option for name, option in found.items() if name not in KERAS_OPTIONS}

    def get_config(self) -> dict[str, Any]:
        options = self.options()
        defaults = {name: o.default for name, o in options.items() if o.default is not REQUIRED}
        shared = {n: plain(getattr(self, n)) for n in _SHARED_OPTIONS if n in options}
        return defaults | self._given | shared

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        # The check also keeps a stored config from reaching Keras's own options.
        config = check_options(cls.__name__, config, cls.options())
        layer = cls.__new__(cls, **config)
        cls.__init__(layer, **cls._arguments_from(config))
        return layer

    @classmethod
    def _arguments_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        """A subclass may fix an inherited option, or take no `**kwargs`. So its `__init__` gets
        the options that it names, and inherited ones only where the user changed them."""
        named, options = options_of(cls.__init__), cls.options()
        return {
            name: value
            for name, value in config.items()
            if name in named or (name not in _SHARED_OPTIONS and value != options[name].default)
        }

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
    ) -> Variable:
        """Add state that is neither served nor fine-tuned, such as a decoder's bias.

        If `pretrain_loss` reads a stored one and does not assign to it, it is optimised too.

        Args:
            stored: Whether the zoo keeps it. Pass `False` for scratch state, such as momentum.
        """
        weight = self.add_weight(
            shape=shape, initializer=initializer, name=name, trainable=False, **kwargs
        )
        self._stored[id(weight)] = stored
        return weight

    @property
    def stored_weights(self) -> list[Variable]:
        return [w for w in self.weights if self._stored.get(id(w), True)]

    @property
    def learned_weights(self) -> list[Variable]:
        return [
            w
            for w in self.weights
            if w.trainable or (self._stored.get(id(w)) and "float" in w.dtype)
        ]


def _restore(cls: type[LayerBase], config: dict[str, Any], profile: Profile, weights: Any) -> Any:
    if weights is None:
        return cls.from_config(config)
    layer: Any = build_layer(cls, config, profile)
    layer.set_weights(weights)
    return layer
