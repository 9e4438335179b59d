"""Keeping the versions in memory in step with the zoo."""

import gc
from contextlib import suppress
from typing import NamedTuple

from layerzoo.errors import LayerzooError
from layerzoo.serving.embedded.version import Version
from layerzoo.serving.selection import Served, report
from layerzoo.zoo.names import Ref


class Live(NamedTuple):
    """What answers for one name. It is replaced whole, so a label's version is always there."""

    versions: dict[int, Version]
    labels: dict[str, int]


class Follower:
    """One name. A request keeps the version that it found, even if that is replaced meanwhile."""

    def __init__(self, model: Served) -> None:
        self.model, self.live = model, Live({}, {})
        self._failed: dict[int, float] = {}
        self._complaint = ""
        self._update()

    def refresh(self) -> None:
        """Load what is new and drop what is old. Whatever goes wrong, what is live stays so."""
        try:
            self._update()
            self._complaint = ""
        except (LayerzooError, OSError) as error:
            if str(error) != self._complaint:
                report(f"Still serving {self._summary()}. {error}")
            self._complaint = str(error)

    def _update(self) -> None:
        loaded = dict(self.live.versions)

        def loads(number: int) -> bool:
            if number not in loaded and (version := self._load(number)):
                loaded[number] = version
            return number in loaded

        model = self.model.updated(loads)
        if not model.versions:
            raise LayerzooError(
                f"The zoo has no sound version of {model.name} to serve. Publish or pull one."
            )
        live = Live({number: loaded[number] for number in model.versions}, model.labels)
        if live != self.live:
            self.model, self.live = model, live
            report(f"Loaded {self._summary()}.")
            # A graph refers to itself, so only the collector frees one that was dropped.
            gc.collect()

    def _load(self, number: int) -> Version | None:
        """A version that failed is tried again only once its files have changed."""
        ref, changed = Ref(self.model.name, number), 0.0
        with suppress(OSError):
            folder = self.model.store.folder(ref)
            changed = max(path.lstat().st_ctime for path in [folder, *folder.rglob("*")])
        if self._failed.get(number) != changed:
            try:
                return Version(self.model.store, ref)
            except LayerzooError as fault:
                self._failed[number] = changed
                report(f"Passed over: {fault}")
        return None

    def _summary(self) -> str:
        parts = []
        for number in sorted(self.live.versions):
            labels = ", ".join(label for label, n in self.live.labels.items() if n == number)
            parts.append(f"{self.model.name}@{number}" + (f" ({labels})" if labels else ""))
        return ", ".join(parts)
