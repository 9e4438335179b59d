"""Which versions of which models a server loads."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from layerzoo.errors import LayerzooError
from layerzoo.zoo.names import LATEST, Ref, is_version, split_ref
from layerzoo.zoo.store import Store, locate


@dataclass
class Served:
    """The versions of one name that a server loads.

    Attributes:
        selectors: What was asked for: versions, aliases, or `latest`, which brings every alias too.
    """

    name: str
    store: Store
    selectors: list[str] = field(default_factory=list)
    versions: set[int] = field(default_factory=set)
    labels: dict[str, int] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.store.root / self.name

    def updated(self, is_sound: Callable[[int], bool]) -> Served:
        """What the selectors mean now. A label does not follow its alias to an unsound version."""
        aliases, labels = self.store.index(self.name).aliases, {}
        for alias, version in aliases.items():
            if LATEST in self.selectors or alias in self.selectors:
                if is_sound(version):
                    labels[alias] = version
                elif alias in self.labels:
                    labels[alias] = self.labels[alias]
        numbers = map(int, filter(is_version, self.selectors))
        versions = {*labels.values(), *filter(is_sound, numbers)}
        if LATEST in self.selectors:
            versions.update(islice(filter(is_sound, reversed(self.store.versions(self.name))), 1))
        labels |= {alias: version for alias, version in aliases.items() if version in versions}
        return replace(self, versions=versions, labels=labels)


def select(refs: Sequence[str]) -> list[Served]:
    """What references ask for, checked. A bare name is its latest version and all with an alias.

    There a damaged version is passed over and named, as long as another is whole.
    """
    served: dict[str, Served] = {}
    for ref in refs:
        store, found = locate(ref)
        store.check_loadable()
        if (selector := split_ref(ref)[1]) != LATEST:
            store.check(found)
        served.setdefault(found.name, Served(found.name, store)).selectors.append(selector)
    return [_whole_versions(model) for model in served.values()]


def report(message: object) -> None:
    """A line of the server's log."""
    print(message, file=sys.stderr, flush=True)


def _whole_versions(model: Served) -> Served:
    faults: dict[int, LayerzooError] = {}

    def is_whole(version: int) -> bool:
        try:
            model.store.check(Ref(model.name, version))
        except LayerzooError as fault:
            faults[version] = fault
        return version not in faults

    chosen = model.updated(is_whole)
    if not chosen.versions:
        raise faults[max(faults)]
    for fault in faults.values():
        report(f"Passed over: {fault}")
    return chosen
