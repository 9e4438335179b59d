"""Copying versions to and from a team's zoo, through fsspec.

A remote zoo has the layout of a local one, so a shared folder or a web server can be one.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec

from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike
from layerzoo.zoo import manifest as manifests
from layerzoo.zoo.index import INDEX, Index
from layerzoo.zoo.manifest import DIGEST, MANIFEST, check_folder, damaged, digest_of
from layerzoo.zoo.names import Ref, check_name, is_version, split_ref
from layerzoo.zoo.store import Store, locate, number_taken, writable

_MOST_METADATA_BYTES = 2**28
_CLAIMS = "claims"


def push(
    ref: Ref | str,
    url: PathLike,
    *,
    name: str | None = None,
    share_training_rows: bool = False,
    **storage_options: Any,
) -> Ref:
    """Copy a version, with its number and aliases, to a folder, `s3://` or `gs://`.

    Args:
        name: Its name there, if another.
        share_training_rows: Push even a model whose weights are rows of its training data.
        storage_options: For the fsspec file system, such as `endpoint_url`.
    """
    store, found = locate(ref)
    folder, target = store.folder(found), Ref(check_name(name or found.name), found.version)
    manifest = check_folder(folder, found)
    if manifest.stores_training_rows and not share_training_rows:
        raise LayerzooError(
            f"The weights of {found} are its training rows, so pushing it would share that data. "
            "Push a model made from it by distill, or say --share-training-rows "
            "(share_training_rows=True)."
        )
    aliases = store.index(found.name).aliases_of(found.version)
    with _connected(url, storage_options) as remote:
        remote.receive(folder, [*manifest.files, DIGEST, MANIFEST], target, aliases)
    return target


def pull(ref: Ref | str, url: PathLike, *, name: str | None = None, **storage_options: Any) -> Ref:
    """Copy a version, with its number, from a folder, `s3://`, `gs://` or `https://`.

    It appears only once every file is checked. An alias that `ref` uses is set here too.

    Args:
        name: Its name here, if another.
    """
    wanted, selector = split_ref(ref)
    store = writable(check_name(name or wanted))
    with _connected(url, storage_options) as remote:
        index = remote.index(wanted)
        if not index.versions:
            raise LayerzooError(
                f"{remote.title} has no model {wanted!r}. Check the name and the address."
            )
        found = index.select(wanted, selector, index.versions)
        target, where = Ref(name or wanted, found.version), f"{found} in {remote.title}"
        with store.draft() as draft:
            for file in (MANIFEST, DIGEST):
                remote.fetch(found, file, draft, _MOST_METADATA_BYTES, where)
            files = manifests.read_manifest(draft, where).files
            if not store.holds(target, digest_of(draft)):
                size = sum(record.bytes for record in files.values())
                if size > shutil.disk_usage(draft).free:
                    raise LayerzooError(
                        f"{where} takes {size / 1e9:,.1f} GB, more than is free. Make room in "
                        f"{store.root}."
                    )
                for file, record in files.items():
                    remote.fetch(found, file, draft, record.bytes, where)
                check_folder(draft, where)
                store.commit(draft, *target)
    if selector in index.aliases:
        store.set_alias(target, selector)
    return target


class _Remote:
    """A zoo in an object store or on a web server."""

    def __init__(self, files: Any, root: str, title: str) -> None:
        self.files, self.root, self.title = files, root.rstrip("/"), title
        self.is_web = "https" in files.protocol

    def index(self, name: str) -> Index:
        index = Index()
        with suppress(FileNotFoundError):
            content = b"".join(self._blocks(f"{name}/{INDEX}", _MOST_METADATA_BYTES))
            index = Index.decode(content, f"{name}/{INDEX} in {self.title}")
        if not self.is_web:
            # Two pushes at once can each write an index that lacks the other. The listing has both.
            numbers = (
                path.split("/")[-2] for path in self.files.glob(f"{self.root}/{name}/*/{MANIFEST}")
            )
            index.versions = sorted(int(number) for number in numbers if is_version(number))
        return index

    def fetch(self, ref: Ref, name: str, folder: Path, most: int, where: str) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (folder / name).open("xb") as target:
                target.writelines(self._blocks(f"{ref.name}/{ref.version}/{name}", most))
        except FileNotFoundError:
            raise damaged(where, name, "is missing") from None

    def receive(self, folder: Path, names: list[str], ref: Ref, aliases: list[str]) -> None:
        """There is no rename here. A claim takes the number, and the manifest goes last."""
        if self.is_web:
            raise LayerzooError(
                f"{self.title} is a web server, which is read-only. Push to the folder that it "
                "serves."
            )
        digest, base = digest_of(folder), f"{self.root}/{ref.name}"
        claim = f"{base}/{_CLAIMS}/{ref.version}"
        if self.index(ref.name).issued.get(ref.version, digest) != digest:
            raise number_taken(ref, self.title)
        if not self.files.exists(claim):
            with suppress(FileExistsError):
                self.files.pipe_file(claim, digest.encode(), mode="create")
        if self.files.cat_file(claim) != digest.encode():
            raise number_taken(ref, self.title)
        for name in names:
            self.files.put_file(str(folder / name), f"{base}/{ref.version}/{name}")
        index = self.index(ref.name)
        index.issued[ref.version] = digest
        index.aliases |= dict.fromkeys(aliases, ref.version)
        self.files.pipe_file(f"{base}/{INDEX}", index.encode())

    def _blocks(self, path: str, most: int) -> Iterator[bytes]:
        """A file's content, but never much more of it than is expected."""
        # Simple web servers cannot send parts of a file. A block size of 0 streams it whole.
        options = {"block_size": 0} if self.is_web else {}
        try:
            with self.files.open(f"{self.root}/{path}", **options) as file:
                while most >= 0 and (block := file.read(2**22)):
                    most -= len(block)
                    yield block
        except FileNotFoundError:
            raise
        except OSError as error:
            raise _unreachable(self.title, error) from error


class _Folder(_Remote):
    """A zoo on a file system, which has locks and renames."""

    def index(self, name: str) -> Index:
        store = Store(Path(self.root))
        index = store.index(name)
        index.versions = store.versions(name)
        return index

    def fetch(self, ref: Ref, name: str, folder: Path, most: int, where: str) -> None:
        manifests.existing(Store(Path(self.root)).folder(ref), name, where)
        super().fetch(ref, name, folder, most, where)

    def receive(self, folder: Path, names: list[str], ref: Ref, aliases: list[str]) -> None:
        store = Store(Path(self.root))
        if not store.holds(ref, digest_of(folder)):
            with store.draft() as draft:
                for name in names:
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(folder / name, draft / name)
                store.commit(draft, *ref)
        for alias in aliases:
            store.set_alias(ref, alias)


@contextmanager
def _connected(url: PathLike, options: dict[str, Any]) -> Iterator[_Remote]:
    scheme, separator, rest = str(url).rpartition("://")
    # Messages must not show a password.
    title = scheme + separator + rest.rpartition("@")[2] if separator else rest
    try:
        files, root = fsspec.core.url_to_fs(
            str(url), skip_instance_cache=True, use_listings_cache=False, **options
        )
        yield (_Folder if "file" in files.protocol else _Remote)(files, root, title)
    except LayerzooError:
        raise
    except Exception as error:  # Each file system has exceptions of its own.
        raise _unreachable(title, error) from error


def _unreachable(title: str, error: Exception) -> LayerzooError:
    return LayerzooError(
        f"Cannot use the zoo at {title}: {error!s:.200}. Check the address and your access to it."
    )
