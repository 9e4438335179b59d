"""How large a DRM is: its options, and the sizes that follow from them and its input."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

import layerzoo as lz
from layerzoo.options import Count, Rate, Share, Units
from layerzoo_drm.dictionary import Similarity

_LEAST_BUNDLES = 1000
# With few columns the length of a row matters, and a cosine would discard it.
_FEW_COLUMNS = 16


class Experts(lz.LayerBase):
    """All of a `DRM` that is known before it has seen a row."""

    def __init__(
        self,
        experts: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 64,
        k_min: Units | None = None,
        k_max: Units | None = None,
        alpha: Rate = 0.01,
        random_alpha: bool = False,
        similarity: Similarity | None = None,
        codes: Literal["soft", "one-hot"] = "soft",
        features: Share = 1.0,
        dictionary: Count | None = None,
        bundle: Count | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if k_min and k_max and k_min > k_max:
            raise lz.LayerzooError(
                f"drm has k_min={k_min} above k_max={k_max}. Lower k_min, or raise k_max."
            )
        self.experts, self.k_min, self.k_max = experts, k_min, k_max
        self.alpha, self.random_alpha = alpha if codes == "soft" else 0.0, random_alpha
        self.similarity: Any = similarity
        self.features, self.dictionary_rows, self.bundle = features, dictionary, bundle or 1

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        k_max = self.k_max or max(self.k_min or 0, min(256, max(8, int(1.5 * profile.rows**0.5))))
        similarity = "euclidean" if profile.columns <= _FEW_COLUMNS else "cosine"
        k = min(k_max, self._pool(profile))
        fitting = range(1, self._pool(profile) // _LEAST_BUNDLES + 1)
        bundles = [size for size in fitting if k % size == 0] if self._can_bundle(profile) else []
        return {
            "k_max": k_max,
            "k_min": (k_max + 1) // 2,
            "similarity": similarity,
            "bundle": max(bundles, default=1),
        }

    def sizes(self, profile: lz.Profile) -> tuple[np.ndarray, np.ndarray]:
        """k and t of each expert, from the smallest k up."""
        # NumPy never changes this generator's stream, and stored shapes depend on it.
        draws = np.random.RandomState((self.seed or 0) % 2**32)
        k = np.sort(draws.randint(self.k_min or 1, (self.k_max or 1) + 1, self.experts, "int64"))
        k = np.minimum(k, self._pool(profile))
        alpha = self.alpha * (1 - draws.rand(self.experts) if self.random_alpha else 1)
        return k, np.maximum(1, np.floor(alpha * k + 1e-9)).astype("int64")

    def output_profile(self, profile: lz.Profile) -> lz.Profile:
        k, t = self.sizes(profile)
        if self.bundle > 1 and (not self._can_bundle(profile) or k[0] % self.bundle):
            raise lz.LayerzooError(
                "drm can bundle only one-hot experts that share a dictionary, with k_min = k_max a "
                "multiple of the bundle. Leave bundle out."
            )
        return lz.Profile(
            profile.rows, int(k.sum()), int(t.sum()), one_hot=bool(t.max() == 1), bounded=True
        )

    def rows_needed(self, profile: lz.Profile) -> int:
        # Soft codes are scaled by their largest values over all rows.
        return self._pool(profile) if self.output_profile(profile).one_hot else profile.rows

    def memory_needed(self, profile: lz.Profile) -> dict[str, float]:
        codes, size = self.output_profile(profile), self._dictionary_size(profile)
        stored = "experts or k_max" if self.features < 1 else "dictionary"
        needs = {stored: 6.0 * size * profile.row_bytes}
        needs["experts or k_max"] = (
            needs.get("experts or k_max", 0) + 300 * codes.columns + 8 * size * self.experts
        )
        return needs

    def _shares_dictionary(self, profile: lz.Profile) -> bool:
        """If not, each centre is a dictionary row of its own."""
        centres = self.experts * ((self.k_min or 1) + (self.k_max or 1)) // 2
        return self.features == 1 and centres > self._pool(profile)

    def _can_bundle(self, profile: lz.Profile) -> bool:
        return self.k_min == self.k_max and not self.alpha and self._shares_dictionary(profile)

    def _pool(self, profile: lz.Profile) -> int:
        return min(profile.rows, self.dictionary_rows or profile.rows)

    def _dictionary_size(self, profile: lz.Profile) -> int:
        if self._shares_dictionary(profile):
            return self._pool(profile) // self.bundle * self.bundle
        return int(self.sizes(profile)[0].sum())
