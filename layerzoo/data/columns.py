"""Deciding which columns of a table are features, labels and ids."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from layerzoo.errors import LayerzooError, abridge, unknown
from layerzoo.records import Inputs


@dataclass(frozen=True)
class Wanted:
    """What the user asked of a table, and the model that it is for, if there is one."""

    labels: Sequence[str] = ()
    id: str | None = None
    like: Inputs | None = None
    ignored: Sequence[str] = ()

    def names(self) -> set[str]:
        remembered = (self.like and self.like.names) or []
        return {fold(name) for name in (*self.labels, self.id or "", *remembered)}


@dataclass
class Roles:
    """Positions of columns, and the names that they go by."""

    features: list[int]
    labels: list[int]
    id: int | None
    names: list[str] | None
    label_names: list[str]
    id_name: str | None


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def assign_roles(header: Sequence[str] | None, width: int, wanted: Wanted, source: str) -> Roles:
    """Without a header, a column's name is its position from 0, or from -1 at the right."""
    table, like = _Header(header, width, source), wanted.like
    label_names, id_name = list(wanted.labels), wanted.id
    if like and (header or width > like.columns):
        label_names = label_names or [name for name in like.labels if table.has(name)]
        id_name = id_name or (like.id if like.id and table.has(like.id) else None)
    labels = [table.position(name) for name in label_names]
    id_ = None if id_name is None else table.position(id_name)
    set_aside = {*labels, id_, *map(table.position, wanted.ignored)}
    if header and not header[0] and 0 not in set_aside:
        # An unnamed first column is the index that pandas or R wrote.
        set_aside.add(0)
        id_, id_name = (0, "id") if id_ is None else (id_, id_name)

    if header and like and like.names:
        if missing := [name for name in like.names if not table.has(name)]:
            raise LayerzooError(
                f"{source} lacks the column {abridge(map(repr, missing), 8)}, which the model "
                "needs. Add it, or correct its name."
            )
        features, names = [table.position(name) for name in like.names], like.names
        if leaked := [header[column] for column in labels if column in features]:
            raise LayerzooError(
                f"The model was pretrained with {leaked[0]!r} as a feature, so it would see the "
                "answer. Pretrain it again with that column as the label."
            )
        if len(set(features)) < len(features):
            raise LayerzooError(
                f"Two of the model's columns match one in {source}. Spell them as in training."
            )
    else:
        features = [column for column in range(width) if column not in set_aside]
        names = [header[column] for column in features] if header else []
        for name, count in Counter(names).items():
            if not name:
                raise LayerzooError(
                    f"Column {features[names.index('')] + 1} of {source} has no name. Name it, or "
                    "remove it."
                )
            if count > 1:
                raise table.repeated(name)
    if not features:
        raise LayerzooError(f"{source} has no columns left as features. Give at least one.")
    numbered = names == [str(column) for column in range(len(names))]
    return Roles(features, labels, id_, None if numbered else names, label_names, id_name)


class _Header:
    def __init__(self, header: Sequence[str] | None, width: int, source: str) -> None:
        self._header, self._width, self._source = header, width, source
        self._folded = defaultdict(list)
        for column, name in enumerate(header or ()):
            self._folded[fold(name)].append(column)

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def position(self, name: str) -> int:
        matches = self._matches(name)
        if len(matches) > 1:
            raise self.repeated(name)
        if matches:
            return matches[0]
        if self._header:
            raise unknown(f"column of {self._source}", name, self._header)
        raise LayerzooError(
            f"{self._source} has no header, so no column is called {name!r}. "
            "Add a header, or give the column's position: 0 is the first and -1 the last."
        )

    def repeated(self, name: str) -> LayerzooError:
        return LayerzooError(
            f"{self._source} has several columns called {name!r}. Rename all but one."
        )

    def _matches(self, name: str) -> list[int]:
        if not self._header:
            inside = re.fullmatch(r"-?[0-9]{1,9}", name) and -self._width <= int(name) < self._width
            return [int(name) % self._width] if inside else []
        alike = self._folded.get(fold(name), [])
        return [column for column in alike if self._header[column] == name] or alike
