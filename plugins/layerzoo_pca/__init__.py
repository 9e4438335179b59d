"""Principal component analysis."""

from typing import Any

import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Count, NonNegative, Units

_USUAL_UNITS = 32
# The axes come from a sample of this size, but of enough rows to find each axis well.
_SAMPLE_BYTES, _FEWEST_ROWS, _ROWS_AN_AXIS = 2**28, 1000, 4
_SMALL_ENOUGH_TO_DENSIFY = 2**20
# The randomised method's spare axes and rounds are those of scikit-learn's TruncatedSVD.
_SPARE_AXES, _ROUNDS = 10, 5


class PCA(lz.LayerBase):
    """Principal components, of dense or sparse rows.

    h = (x − mean) A / variance^(whiten / 2), where the columns of A are the leading eigenvectors
    of the covariance.

    Args:
        units: The number of components.
        components: Another name for `units`.
        whiten: 0 keeps each component's variance, and 1 makes all the same.
        sample: The most rows to learn from. By default as many as fill 256 MB.
        exact: Round dense rows and the axes to 12 bits, so that the codes are the same to the last
            bit in every batch. That matters below a layer that compares them.
        centre: Whether the mean is subtracted. Without that, this is latent semantic analysis.

    Attributes:
        variance: The variance along each axis.
    """

    accepts_sparse = accepts_sparse_batches = True

    def __init__(
        self,
        units: Units | None = None,
        components: Units | None = None,
        whiten: NonNegative = 0.0,
        sample: Count | None = None,
        exact: bool = False,
        centre: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if units and components and units != components:
            raise lz.LayerzooError(
                "The pca options units and components are one setting. Give one of them."
            )
        self.units: Any = units or components
        self.whiten, self.sample, self.exact, self.centre = whiten, sample, exact, centre

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        return {"units": self.units or min(_USUAL_UNITS, profile.columns, profile.rows)}

    def output_profile(self, profile: lz.Profile) -> lz.Profile:
        for size, what in ((profile.columns, "columns"), (self.rows_needed(profile), "rows")):
            if self.units > size:
                raise lz.LayerzooError(
                    f"pca cannot find {self.units:,} components in {size:,} {what}. "
                    f"Set units or components to at most {size:,}."
                )
        return lz.Profile(profile.rows, self.units)

    def rows_needed(self, profile: lz.Profile) -> int:
        return min(
            profile.rows,
            self.sample
            or max(_ROWS_AN_AXIS * self.units, _FEWEST_ROWS, _SAMPLE_BYTES // profile.row_bytes),
        )

    def memory_needed(self, profile: lz.Profile) -> dict[str, float]:
        return {
            "units": 40 * profile.columns * self.units,
            "sample": 4 * self.rows_needed(profile) * profile.row_bytes,
        }

    def working_bytes(self) -> int:
        profile = self.input_profile
        made_dense = 12 * profile.columns if self.exact and profile.filled else 0
        return super().working_bytes() + 4 * (profile.entries or 0) * self.units + made_dense

    def build(self, input_shape: tuple[int | None, int]) -> None:
        columns = input_shape[-1]
        self.differentiable = not (self.exact or self.input_profile.entries)
        self.kernel = self.add_weight(
            shape=(columns, self.units), initializer="zeros", name="kernel"
        )
        self.mean = self.add_weight(shape=(columns,), initializer="zeros", name="mean")
        self.inverse = self.add_pretrain_weight((self.units, columns), name="inverse")
        self.variance = self.add_pretrain_weight((self.units,), name="variance")

    def call(self, x: Tensor | lz.SparseCodes) -> Tensor:
        if isinstance(x, lz.SparseCodes):
            return lz.ops.project(x, self.kernel) - ops.matmul(self.mean[None], self.kernel)
        if not self.exact:
            return lz.ops.project(x - self.mean, self.kernel)
        whole, unit = lz.ops.on_grid(lz.ops.dense(x) - self.mean)
        return ops.matmul(whole, self.kernel) * unit

    def decode(self, h: Tensor) -> Tensor:
        return ops.matmul(h, self.inverse) + self.mean

    def pretrain_start(self, data: lz.TrainingData) -> None:
        rows = data.sample(self.rows_needed(self.input_profile))
        if isinstance(rows, lz.SparseBatch) and np.prod(rows.shape) > _SMALL_ENOUGH_TO_DENSIFY:
            components, variance = self._by_products(rows)
        else:
            components, variance = self._by_scikit_learn(rows)
        if not variance.any():
            return  # Every row is the mean.
        stretch = np.maximum(variance, 1e-6 * variance[0])[:, None] ** (self.whiten / 2)
        axes = components / stretch
        if self.exact:
            axes = ops.multiply(*lz.ops.on_grid(axes.astype("float32")))
        self.kernel.assign(ops.transpose(axes))
        self.inverse.assign(components * stretch)
        self.variance.assign(variance)

    def _by_scikit_learn(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        from sklearn import decomposition
        from sklearn.utils import extmath

        seed = (self.seed or 0) % 2**32
        if isinstance(rows, lz.SparseCodes):
            rows = lz.to_csr(rows, self.input_profile.columns)
            if np.prod(rows.shape) <= _SMALL_ENOUGH_TO_DENSIFY or self.units == min(rows.shape):
                rows = rows.toarray()
        else:
            rows = np.asarray(lz.ops.dense(rows))
        if not self.centre:
            left, values, axes = extmath.randomized_svd(rows, self.units, random_state=seed)
            return axes, np.square(values) / len(left)
        self.mean.assign(np.ravel(rows.mean(axis=0, dtype="float64")))
        if (rows.max(axis=0) != rows.min(axis=0)).sum() == 0:
            return np.zeros(0), np.zeros(0)
        if isinstance(rows, np.ndarray):
            # scikit-learn would subtract the mean from sums of squares, which float32 has blurred.
            rows = rows - ops.convert_to_numpy(self.mean)
        fitted = decomposition.PCA(self.units, random_state=seed).fit(rows)
        return fitted.components_, fitted.explained_variance_

    def _by_products(self, rows: lz.SparseBatch) -> tuple[np.ndarray, np.ndarray]:
        """The randomised SVD of Halko, Martinsson and Tropp, which only multiplies by the rows."""
        if self.centre:
            self.mean.assign(lz.ops.total(rows, axis=0) / rows.shape[0])
        x, shape = rows - self.mean, (rows.shape[0], self.units + _SPARE_AXES)
        basis = np.random.default_rng(self.seed).standard_normal(shape, "float32")
        for _ in range(_ROUNDS):
            basis, _ = _principal_axes(x.times(x.times(basis, transposed=True)))
        axes, squares = _principal_axes(x.times(basis, transposed=True))
        variance = squares[: self.units] / max(1, rows.shape[0] - 1)
        return np.asarray(axes)[:, : self.units].T, variance.astype("float32")


def _principal_axes(tall: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors, and the squared singular values, from the largest down."""
    tall = np.asarray(tall, "float64")
    squares, turn = (part[..., ::-1] for part in np.linalg.eigh(tall.T @ tall))
    real = squares > 1e-13 * squares[0]  # The rest is rounding, where the rows have no more axes.
    scales = np.divide(1, np.sqrt(np.abs(squares)), out=np.zeros_like(squares), where=real)
    return (tall @ (turn * scales)).astype("float32"), squares * real


@lz.hookimpl
def layerzoo_layers() -> dict[str, type]:
    return {"pca": PCA}
