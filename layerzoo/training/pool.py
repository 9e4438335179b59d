"""The rows that teachers label, and the ways in which they look at them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from layerzoo.data import Rows
from layerzoo.profile import Profile
from layerzoo.training.neighbours import nearest_others

# Past these widths a column says little alone: soon for pixels and counts, and late for others.
_MOST_BOUNDED_COLUMNS, _MOST_COLUMNS = 100, 1000
_COMPONENTS, _LEADING_COMPONENTS, _ROWS_FOR_COMPONENTS = 100, 50, 10_000
# A row's tie to a neighbour falls with this power of the neighbour's rank.
_NEIGHBOURS, _RANK_POWER = 10, 0.7
# Enough modes of diffusion for some to each class. They need not be exact.
_MODES, _ROWS_A_MODE, _TOLERANCE = 100, 8, 0.01
# The share of a blend's cells that come from a neighbour, and from any row at all.
_FROM_NEIGHBOUR, _FROM_ANYWHERE = 0.35, 0.1


def is_wide(profile: Profile) -> bool:
    return profile.columns > (_MOST_BOUNDED_COLUMNS if profile.bounded else _MOST_COLUMNS)


class Pool:
    """Real rows, and after them blends of neighbouring rows, which show a student what its
    teachers think between those. Each view has a row for all of them.

    Args:
        real: Dense or CSR rows, as the stack's bottom stage takes them.
        size: The rows that there should be, with the blends.
        scale: Gives such rows as the bottom layer gets them.

    Attributes:
        rows: The real rows and the blends, not scaled.
        input: The same, scaled.
        is_wide: Whether the columns are so many that only their principal components matter.
        spacing: The usual size of a row's neighbourhood, as a share of the rows' spread.
    """

    def __init__(
        self, real: Any, size: int, profile: Profile, scale: Callable[[Rows], Any], seed: int
    ) -> None:
        self.real, self._rng = real.shape[0], np.random.default_rng(seed)
        self.is_wide = is_wide(profile) or scipy.sparse.issparse(real)
        self.rows, self.input = Rows(real), scale(Rows(real))
        if self.is_wide:
            sample = self.input[self._rng.permutation(self.real)[:_ROWS_FOR_COMPONENTS]]
            solver = "arpack" if scipy.sparse.issparse(sample) else "auto"
            count = min(_COMPONENTS, min(sample.shape) - 1)
            self._pca = PCA(count, svd_solver=solver, random_state=seed % 2**32).fit(sample)
        points = self._half_whitened(self.input) if self.is_wide else self.input
        distances, self._neighbours = nearest_others(points, min(_NEIGHBOURS, self.real - 1))
        self.spacing = float(distances[:, -1].mean() / (np.sqrt(points.var(axis=0).sum()) or 1))
        self._parents = np.arange(max(size, self.real)) % self.real
        self._partners = self._parents.copy()
        if size > self.real:
            choices = self._rng.integers(self._neighbours.shape[1], size=size - self.real)
            self._partners[self.real :] = self._neighbours[self._parents[self.real :], choices]
            blends = self._blends(real, profile)
            self.rows = Rows(_stacked(real, blends))
            self.input = _stacked(self.input, scale(Rows(blends)))

    def apart_from(self, rows: np.ndarray) -> np.ndarray:
        """The positions of all but these real rows and their blends, which nearly copy them."""
        return np.flatnonzero(~np.isin([self._parents, self._partners], rows).any(axis=0))

    @functools.cached_property
    def components(self) -> np.ndarray:
        """A row's length is mostly its brightness or its depth, so only its direction is kept."""
        return normalize(self._pca.transform(self.input))

    @functools.cached_property
    def leading_components(self) -> np.ndarray:
        return self._half_whitened(self.input)

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        """Each value as the share of its column that lies below it."""
        ranks = np.empty_like(self.input, order="F")
        for at, column in enumerate(np.asfortranarray(self.input).T):
            values, counts = np.unique(column[: self.real], return_counts=True)
            ranks[:, at] = np.interp(column, values, (counts.cumsum() - counts / 2) / self.real)
        return np.ascontiguousarray(ranks)

    def graph(self, steps: int) -> np.ndarray:
        """Points that are close if walks of about so many steps, from neighbour to neighbour, join
        their rows."""
        modes, decays = self._modes
        return normalize(modes / np.sqrt(decays + 1 / steps))[self._parents]

    @functools.cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """The patterns that diffusion on the graph evens out most slowly, and their rates."""
        count = self._neighbours.shape[1]
        ties = np.tile(np.arange(1.0, count + 1) ** -_RANK_POWER, self.real)
        starts = np.arange(0, ties.size + 1, count)
        edges = scipy.sparse.csr_array((ties, self._neighbours.ravel(), starts), (self.real,) * 2)
        edges = edges + edges.T
        even = scipy.sparse.diags_array(edges.sum(axis=1) ** -0.5)
        kept, modes = scipy.sparse.linalg.eigsh(
            (even @ edges @ even).astype("float32"),
            max(1, min(_MODES, self.real // _ROWS_A_MODE)),
            which="LA",
            v0=self._rng.random(self.real, "float32"),
            tol=_TOLERANCE,
        )
        return modes, np.maximum(1 - kept, 0)

    def _half_whitened(self, rows: Any) -> np.ndarray:
        variance = self._pca.explained_variance_
        scale = (variance + 1e-6 * variance[0] + 1e-30) ** -0.25
        return normalize((self._pca.transform(rows) * scale)[:, :_LEADING_COMPONENTS])

    def _blends(self, real: Any, profile: Profile) -> Any:
        parents, near = self._parents[self.real :], self._partners[self.real :]
        rng, count = self._rng, len(parents)
        if self.is_wide:
            share = rng.random(count, "float32") / 2
            weigh = scipy.sparse.diags_array
            return weigh(1 - share) @ real[parents] + weigh(share) @ real[near]
        # The columns that encode one cell of a table go together.
        groups = np.array(profile.groups or range(profile.columns))
        luck = rng.random((count, groups.max() + 1), "float32")[:, groups]
        blends = np.where(luck < _FROM_NEIGHBOUR, real[near], real[parents])
        return np.where(luck > 1 - _FROM_ANYWHERE, real[rng.choice(self.real, count)], blends)


def _stacked(upper: Any, lower: Any) -> Any:
    if scipy.sparse.issparse(upper):
        return scipy.sparse.vstack([upper, lower], format="csr")
    return np.vstack([upper, lower])
