"""A zoo in a folder. Versions appear by one rename, and never change."""

import importlib.util
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from layerzoo.errors import LayerzooError, abridge, unknown
from layerzoo.files import flush, replacing
from layerzoo.zoo.index import INDEX, Index
from layerzoo.zoo.manifest import MANIFEST, Manifest, check_folder, digest_of
from layerzoo.zoo.names import Ref, is_name, is_version, split_ref


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()

    def folder(self, ref: Ref) -> Path:
        return self.root / ref.name / str(ref.version)

    def names(self) -> list[str]:
        """Every model, even one whose folder cannot be read."""
        names = set(filter(is_name, _subfolders(self.root)))
        for name in tuple(names):
            with suppress(LayerzooError):
                if not self.versions(name):
                    names.remove(name)
        return sorted(names)

    def versions(self, name: str) -> list[int]:
        return sorted(int(text) for text in _subfolders(self.root / name) if is_version(text))

    def index(self, name: str) -> Index:
        with reading(path := self.root / name / INDEX):
            return Index.decode(path.read_bytes(), path) if path.exists() else Index()

    def check(self, ref: Ref) -> Manifest:
        """The manifest of a version whose every file is right."""
        with reading(self.folder(ref)):
            return check_folder(self.folder(ref), ref)

    def check_loadable(self) -> None:
        """TensorFlow takes the path of a model's variables as a pattern, with no way to quote."""
        if set(self.root.as_posix()) & set("[\\"):
            raise LayerzooError(
                f"TensorFlow cannot load a model from {self.root}, whose path has '[' or '\\'. "
                "Rename the folder, or point LAYERZOO_HOME at a link to it."
            )

    def resolve(self, ref: Ref | str) -> Ref:
        name, selector = split_ref(ref)
        versions = self.versions(name)
        if not versions:
            raise unknown("model", name, self.names())
        return self.index(name).select(name, selector, versions)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder on the zoo's disk, which is removed unless `commit` takes it."""
        from filelock import FileLock

        drafts = self.root / ".drafts"
        with self._writing():
            drafts.mkdir(parents=True, exist_ok=True)
            folder = drafts / uuid.uuid4().hex
            # The lock shows others that the draft is alive. It ends with the process.
            with FileLock(f"{folder}.lock"):
                try:
                    folder.mkdir()
                    self._sweep(drafts, folder)
                    yield folder
                finally:
                    shutil.rmtree(folder, ignore_errors=True)
            Path(f"{folder}.lock").unlink(missing_ok=True)

    def commit(self, draft: Path, name: str, version: int | None = None) -> Ref:
        """Make a draft the next version, or the given one, in place of a damaged copy of it."""
        digest = digest_of(draft)
        for path in draft.rglob("*"):
            if path.is_file():
                flush(path)
        with self._locked(name) as index:
            ref = Ref(name, version or max([0, *index.issued, *self.versions(name)]) + 1)
            if not self.holds(ref, digest):
                # The number is spent first: a crash then leaves a gap, and never a reuse.
                index.issued[ref.version] = digest
                self._save(name, index)
                self._discard(ref)
                draft.rename(self.folder(ref))
                self._save(name, index)
        return ref

    def holds(self, ref: Ref, digest: str) -> bool:
        """Whether this very model is here, whole. Refuses a number that another has or had."""
        folder, owner = self.folder(ref), self.index(ref.name).issued.get(ref.version)
        if not owner and folder.exists():
            owner = digest_of(folder) if (folder / MANIFEST).exists() else "unknown"
        if owner and owner != digest:
            raise number_taken(ref, self.root)
        with suppress(LayerzooError):
            self.check(ref)
            return digest_of(folder) == digest
        return False

    def set_alias(self, ref: Ref, alias: str) -> None:
        with self._locked(ref.name) as index:
            index.aliases[alias] = self.resolve(ref).version
            self._save(ref.name, index)

    def remove_alias(self, name: str, alias: str) -> None:
        with self._locked(name) as index:
            if index.aliases.pop(alias, None) is None:
                raise unknown(f"alias of {name}", alias, index.aliases)
            self._save(name, index)

    def remove(self, ref: Ref) -> None:
        with self._locked(ref.name) as index:
            if aliases := index.aliases_of(ref.version):
                raise LayerzooError(
                    f"{ref} has the alias {abridge(aliases)}. Move or delete the alias first."
                )
            if ref.version not in index.issued:
                index.issued[ref.version] = ""
                self._save(ref.name, index)
            self._discard(self.resolve(ref))
            # On a disk that is still full, only the list that web clients read goes stale.
            with suppress(LayerzooError):
                self._save(ref.name, index)

    def _discard(self, ref: Ref) -> None:
        """A rename takes the version away at once, and needs no room on the disk."""
        if self.folder(ref).exists():
            self.folder(ref).rename(self.root / ref.name / f".removed-{uuid.uuid4().hex}")
        for removed in (self.root / ref.name).glob(".removed-*"):
            shutil.rmtree(removed, ignore_errors=True)

    @contextmanager
    def _locked(self, name: str) -> Iterator[Index]:
        from filelock import FileLock

        with self._writing():
            (self.root / name).mkdir(parents=True, exist_ok=True)
            with FileLock(self.root / name / ".lock"):
                yield self.index(name)

    def _save(self, name: str, index: Index) -> None:
        index.versions = self.versions(name)
        with replacing(self.root / name / INDEX) as draft:
            draft.write_bytes(index.encode())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LayerzooError(
                f"Cannot write to the zoo at {self.root}: {error.strerror or error}. "
                "Check that it is a writable folder with room."
            ) from error

    @staticmethod
    def _sweep(drafts: Path, own: Path) -> None:
        """Clear what killed processes left."""
        from filelock import FileLock, Timeout

        for name in set(_subfolders(drafts)) - {own.name}:
            with suppress(Timeout, OSError):
                with FileLock(drafts / f"{name}.lock", timeout=0):
                    shutil.rmtree(drafts / name, ignore_errors=True)
                (drafts / f"{name}.lock").unlink()


def number_taken(ref: Ref, zoo: object) -> LayerzooError:
    return LayerzooError(
        f"In {zoo}, {ref} is or was a different model, and numbers are never reused. "
        "Copy it under another name, with --name."
    )


def home() -> Store:
    """The user's zoo."""
    return Store(Path(os.environ.get("LAYERZOO_HOME") or platformdirs.user_data_dir("layerzoo")))


def bundled() -> Store:
    """The models that ship with layerzoo."""
    package = importlib.util.find_spec("layerzoo_models")
    assert package and package.origin
    return Store(Path(package.origin).parent)


def locate(ref: Ref | str) -> tuple[Store, Ref]:
    """The zoo that has a model, and the version that `ref` means."""
    name, _ = split_ref(ref)
    for store in (home(), bundled()):
        if store.versions(name):
            return store, store.resolve(ref)
    raise unknown("model", name, home().names() + bundled().names())


def is_stored(name: str) -> bool:
    """Whether either zoo has a model of this name."""
    return is_name(name) and bool(home().versions(name) or bundled().versions(name))


def editable(name: str) -> Store:
    """The user's zoo, if a model of this name may be changed there."""
    if bundled().versions(name) and not home().versions(name):
        raise LayerzooError(
            f"{name!r} ships with layerzoo and is read-only. Use a name of your own."
        )
    return home()


def writable(name: str) -> Store:
    """The user's zoo, if a model of this name may be published there."""
    home().check_loadable()
    return editable(name)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LayerzooError(
            f"Cannot read {error.filename or path}: {error.strerror}. Check your access to it."
        ) from error


def _subfolders(folder: Path) -> list[str]:
    with reading(folder):
        if not folder.is_dir():
            return []
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_dir()]
