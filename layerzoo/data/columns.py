"""Finding the columns that the user named, and those that a model needs."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from layerzoo.data.table import Table
from layerzoo.errors import LayerzooError, abridge, unknown
from layerzoo.records import Inputs
from layerzoo.schema import Column

TYPES = (
    *("number", "category", "date", "ignore"),
    *("date:dmy", "date:mdy", "number:point", "number:comma"),
)
# What pandas calls the index that it wrote, or read back as a column.
_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")


@dataclass(frozen=True)
class Wanted:
    """What the user asked of a source, and the model that it is for, if there is one."""

    labels: Sequence[str] = ()
    id: str | None = None
    like: Inputs | None = None
    ignored: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    transpose: bool = False

    def named(self) -> list[str]:
        """The columns that the user named."""
        return [*self.labels, *([] if self.id is None else [self.id]), *self.ignored, *self.types]

    def names(self) -> set[str]:
        """Every name that the table is expected to have, folded."""
        remembered = (self.like and self.like.names) or []
        return {fold(name) for name in (*self.named(), *remembered)}


@dataclass
class Roles:
    """Positions of columns.

    Attributes:
        others: All that are not labels, ids or ignored.
        types: The user's, without the format that may follow the colon.
    """

    labels: list[int]
    label_names: list[str]
    id: int | None
    id_name: str | None
    others: list[int]
    types: dict[int, str]
    formats: dict[int, str]


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Header:
    """Without names, a column goes by its position from 0, or from -1 at the right."""

    def __init__(self, names: Sequence[str] | None, width: int, source: str) -> None:
        self.names, self.width, self.source = names, width, source
        # The numbers that pandas gives to columns without names say no more than positions do.
        self.is_named = bool(names) and list(names or ()) != [str(at) for at in range(width)]
        self._folded = defaultdict(list)
        for at, name in enumerate(names or ()):
            self._folded[fold(name)].append(at)

    @classmethod
    def of(cls, table: Table) -> Header:
        return cls(table.header, len(table.columns), table.source)

    def name(self, at: int) -> str:
        return self.names[at] if self.names else str(at)

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def position(self, name: str) -> int:
        matches = self._matches(name)
        if len(matches) > 1:
            raise self._repeated(name)
        if matches:
            return matches[0]
        if self.names and self.is_named:
            raise unknown(f"column of {self.source}", name, self.names)
        raise LayerzooError(
            f"{self.source} has no header, so no column is called {name!r}. "
            "Add a header, or give the column's position: 0 is the first and -1 the last."
        )

    def check_names(self, positions: Sequence[int]) -> None:
        for name, count in Counter(map(self.name, positions)).items():
            if not name:
                at = next(at for at in positions if not self.name(at))
                raise LayerzooError(
                    f"Column {at + 1} of {self.source} has no name. Name it, or remove it."
                )
            if count > 1:
                raise self._repeated(name)

    def _repeated(self, name: str) -> LayerzooError:
        return LayerzooError(
            f"{self.source} has several columns called {name!r}. Rename all but one."
        )

    def _matches(self, name: str) -> list[int]:
        if not self.is_named:
            inside = re.fullmatch(r"-?[0-9]{1,9}", name) and -self.width <= int(name) < self.width
            return [int(name) % self.width] if inside else []
        alike = self._folded.get(fold(name), [])
        return [at for at in alike if self.name(at) == name] or alike


def assign_roles(header: Header, wanted: Wanted) -> Roles:
    label_names, id_name, like = list(wanted.labels), wanted.id, wanted.like
    if like and (header.is_named or _is_laid_out_as_in_training(header, like)):
        label_names = label_names or [name for name in like.labels if header.has(name)]
        id_name = id_name or (like.id if like.id and header.has(like.id) else None)
    labels = [header.position(name) for name in label_names]
    id_ = None if id_name is None else header.position(id_name)

    types, formats = {}, {}
    for name, choice in wanted.types.items():
        at = header.position(name)
        types[at], _, written = choice.partition(":")
        if written:
            formats[at] = written
    ignored = {header.position(name) for name in wanted.ignored}
    ignored |= {at for at, choice in types.items() if choice == "ignore"}
    if both := ignored.intersection(labels):
        raise LayerzooError(f"{header.name(both.pop())!r} is a label and is ignored. Choose one.")

    set_aside = {*labels, id_, *ignored}
    needed = (like and like.names) or ()
    for at in range(header.width):
        name = header.name(at)
        is_index = _INDEX_NAME.fullmatch(name) and (name or at == 0) and name not in needed
        if is_index and at not in set_aside and at not in types:
            set_aside.add(at)
            id_, id_name = (at, "id") if id_ is None else (id_, id_name)
    others = [at for at in range(header.width) if at not in set_aside]
    return Roles(labels, label_names, id_, id_name, others, types, formats)


def columns_of(like: Inputs) -> list[Column]:
    """The columns of a model's flat rows. Without a schema they are all numbers."""
    if like.schema:
        return like.schema.placed
    return [Column(name, "number") for name in like.names or map(str, range(like.columns))]


def find_model_columns(header: Header, roles: Roles, like: Inputs) -> list[int | None]:
    """Where each of `columns_of(like)` is. One that the model does not use may be absent."""
    columns = columns_of(like)
    names = [column.name for column in columns]
    same_names = header.names and sorted(map(header.name, roles.others)) == sorted(names)
    if same_names or (header.is_named and like.names):
        return _by_name(header, roles, columns)

    trained = list(like.schema or ())
    if _is_laid_out_as_in_training(header, like) and trained:
        return _unless_set_aside(header, roles, [at for at, c in enumerate(trained) if c.is_placed])
    # Rows without names may still have the columns that were left out by a guess, or by the user.
    for absent in (("label", "row names", "as asked"), ("label",)):
        present = [column for column in trained if column.reason not in absent]
        if len(present) == len(roles.others):
            return [at for at, c in zip(roles.others, present, strict=True) if c.is_placed]
    if len(roles.others) != len(columns):
        raise LayerzooError(
            f"The model takes rows of {len(columns):,} columns, and {header.source} has "
            f"{len(roles.others):,}. Give it the columns that it was trained on."
        )
    return list(roles.others)


def _is_laid_out_as_in_training(header: Header, like: Inputs) -> bool:
    if like.schema:
        return header.width == len(like.schema) > like.columns
    return header.width > like.columns


def _by_name(header: Header, roles: Roles, columns: list[Column]) -> list[int | None]:
    if missing := [c.name for c in columns if c.is_feature and not header.has(c.name)]:
        raise LayerzooError(
            f"{header.source} lacks the column {abridge(map(repr, missing), 8)}, which the model "
            "needs. Add it, with empty cells if its values are unknown, or correct its name."
        )
    found = [header.position(c.name) if c.is_feature else None for c in columns]
    used = [at for at in found if at is not None]
    if len(set(used)) < len(used):
        raise LayerzooError(
            f"Two of the model's columns match one in {header.source}. Spell them as in training."
        )
    _unless_set_aside(header, roles, used)
    return found


def _unless_set_aside(header: Header, roles: Roles, used: list[int]) -> list[int | None]:
    for at in sorted(set(used) - {*roles.others, roles.id}):
        harm = "would see the answer" if at in roles.labels else "cannot ignore it"
        raise LayerzooError(
            f"The model was pretrained with {header.name(at)!r} as a feature, so it {harm}. "
            "Pretrain it again without that column among the features."
        )
    return list(used)
