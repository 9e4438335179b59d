"""How large a DRM is, from its options and the rows that it gets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Experts of about one size are searched together, padded to the largest among them.
_MOST_GROUPS = 10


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
        fewest, most = -(-self.k_min // self.bundle), self.k_max // self.bundle
        bundles = draws.randint(min(fewest, most), most + 1, self.experts, dtype="int64")
        k = np.minimum(self.bundle * np.sort(bundles), self.bundled_pool)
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
    def bounds(self) -> np.ndarray:
        """Where each group of experts starts, and the last ends."""
        k, t = self.k_and_t
        groups = min(_MOST_GROUPS, len(set(k if self.bundle == 1 else t)))
        return np.linspace(0, self.experts, groups + 1).astype(int)

    @property
    def can_bundle(self) -> bool:
        """Whether each k is in its range, with a bundle for each centre that its group keeps."""
        (k, t), starts = self.k_and_t, self.bounds[:-1]
        has_enough = (k[starts] >= self.bundle * np.maximum.reduceat(t, starts)).all()
        return bool(has_enough and k[0] >= min(self.k_min, self.bundled_pool))

    @property
    def bundled_pool(self) -> int:
        return self.pool // self.bundle * self.bundle

    @property
    def dictionary(self) -> int:
        """The rows of the dictionary."""
        return self.bundled_pool if self.shared else int(self.k_and_t[0].sum())
