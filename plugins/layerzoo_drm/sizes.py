"""How large a DRM is, from its options and the rows that it gets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass
class Sizes:
    """The sizes that follow from the options of `DRM`.

    Attributes:
        pool: The number of rows that centres are drawn from.
        masked: Whether each expert sees its own share of the columns.
    """

    experts: int
    k_min: int
    k_max: int
    alpha: float
    random_alpha: bool
    pool: int
    masked: bool
    bundle: int
    seed: int

    @cached_property
    def k_and_t(self) -> tuple[np.ndarray, np.ndarray]:
        """The centres of each expert, from the fewest up, and how many of them a code keeps."""
        # NumPy never changes this generator's stream, and stored shapes depend on it.
        draws = np.random.RandomState(self.seed % 2**32)
        k = np.sort(draws.randint(self.k_min, self.k_max + 1, self.experts, "int64"))
        k = np.minimum(k, self.pool)
        alpha = self.alpha * (1 - draws.rand(self.experts) if self.random_alpha else 1)
        return k, np.maximum(1, np.floor(alpha * k + 1e-9)).astype("int64")

    @property
    def one_hot(self) -> bool:
        return bool(self.k_and_t[1].max() == 1)

    @property
    def shared(self) -> bool:
        """Whether experts share the dictionary's rows. If not, each centre is a row of its own."""
        return not self.masked and self.experts * (self.k_min + self.k_max) // 2 > self.pool

    @property
    def can_bundle(self) -> bool:
        return self.k_min == self.k_max and not self.alpha and self.shared

    @property
    def dictionary(self) -> int:
        """The rows of the dictionary."""
        return self.pool // self.bundle * self.bundle if self.shared else int(self.k_and_t[0].sum())
