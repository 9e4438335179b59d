"""Copying versions to and from a team's zoo, through fsspec.

A remote zoo has the layout of a local one, so a shared folder or a web server can be one.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import aiohttp
import fsspec

from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike
from layerzoo.zoo import manifest as manifests
from layerzoo.zoo.index import INDEX, Index
from layerzoo.zoo.manifest import DIGEST, MANIFEST, check_folder, damaged, digest_of
from layerzoo.zoo.names import Ref, check_name, is_name, is_version, split_ref
from layerzoo.zoo.store import Store, editable, locate, number_taken

_MOST_METADATA_BYTES = 2**28
_CLAIMS = "claims"
# A large model on a slow line may take hours, so only a server's silence is limited.
_MOST_SILENT_SECONDS = 60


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
    manifest = store.check(found)
    if manifest.stores_training_rows and not share_training_rows:
        raise LayerzooError(
            f"The weights of {found} hold its training rows, as those of a DRM do, or of any layer "
            "with a unit for each row. To keep that data private, use fewer units than rows, or "
            "distill it. To share it, say --share-training-rows (share_training_rows=True)."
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
    store = editable(check_name(name or wanted))
    with _connected(url, storage_options) as remote:
        index = remote.index(wanted)
        if not index.versions:
            raise _no_model(wanted, remote.title)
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


@contextmanager
def manifests_at(url: PathLike, name: str | None, options: dict[str, Any]) -> Iterator[Store]:
    """A passing zoo with only the indexes and manifests of a team's, or of one model in it."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        with _connected(url, options) as remote:
            for model in [name] if name else filter(is_name, remote.names()):
                index = remote.index(model)
                for ref in (Ref(model, version) for version in index.versions):
                    store.folder(ref).mkdir(parents=True, exist_ok=True)
                    (store.root / model / INDEX).write_bytes(index.encode())
                    with suppress(LayerzooError):  # The list then shows it as unreadable.
                        for file in (MANIFEST, DIGEST):
                            remote.fetch(ref, file, store.folder(ref), _MOST_METADATA_BYTES, "")
            if name and not store.names():
                raise _no_model(name, remote.title)
        yield store


class _Remote:
    """A zoo in an object store."""

    def __init__(self, url: str, title: str, options: dict[str, Any]) -> None:
        self.files, root = fsspec.core.url_to_fs(
            url, skip_instance_cache=True, use_listings_cache=False, **options
        )
        self.root, self.title = root.rstrip("/"), title

    def names(self) -> list[str]:
        entries = self.files.ls(self.root, detail=True)
        return [PurePosixPath(e["name"]).name for e in entries if e["type"] != "file"]

    def index(self, name: str) -> Index:
        # Two pushes at once can each write an index that lacks the other. The listing has both.
        index, pattern = self._written_index(name), rf"/{re.escape(name)}/(\d+)/{MANIFEST}$"
        numbers = re.findall(pattern, "\n".join(self.files.find(f"{self.root}/{name}")), re.M)
        index.versions = sorted(map(int, filter(is_version, numbers)))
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

    def _written_index(self, name: str) -> Index:
        with suppress(FileNotFoundError):
            content = b"".join(self._blocks(f"{name}/{INDEX}", _MOST_METADATA_BYTES))
            return Index.decode(content, f"{name}/{INDEX} in {self.title}")
        return Index()

    def _open(self, path: str, most: int) -> Any:
        return self.files.open(f"{self.root}/{path}")

    def _blocks(self, path: str, most: int) -> Iterator[bytes]:
        """A file's content, but never much more of it than is expected."""
        try:
            with self._open(path, most) as file:
                while most >= 0 and (block := file.read(2**22)):
                    most -= len(block)
                    yield block
        except FileNotFoundError:
            raise
        except OSError as error:
            raise _unreachable(self.title, error) from None


class _Web(_Remote):
    """A zoo on a web server. The query of its address goes with every request."""

    def __init__(self, url: str, title: str, options: dict[str, Any]) -> None:
        url, _, self.query = url.partition("?")
        timeout = aiohttp.ClientTimeout(
            sock_connect=_MOST_SILENT_SECONDS, sock_read=_MOST_SILENT_SECONDS
        )
        client = {"timeout": timeout, "trust_env": True, **options.get("client_kwargs", {})}
        super().__init__(url, title, options | {"client_kwargs": client})

    def names(self) -> list[str]:
        """The links on the page with which a server shows a folder."""
        with suppress(FileNotFoundError):
            page = b"".join(self._blocks("", _MOST_METADATA_BYTES)).decode(errors="replace")
            if names := re.findall(r'href="(?:\./)?(\w[\w.-]*)/"', page):
                return sorted(set(names))
        raise LayerzooError(f"{self.title} shows no folders. Name the model to list.")

    def index(self, name: str) -> Index:
        return self._written_index(name)

    def receive(self, folder: Path, names: list[str], ref: Ref, aliases: list[str]) -> None:
        raise LayerzooError(
            f"{self.title} is a web server, which is read-only. Push to the folder that it serves."
        )

    def _open(self, path: str, most: int) -> Any:
        # A block size of 0 streams the file whole, since simple servers cannot send parts. Without
        # a size, fsspec would ask for one first, and call any failure of that a missing file.
        return self.files.open(f"{self.root}/{path}?{self.query}", block_size=0, size=most + 1)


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
    """No error from here shows a password or a query, nor has a cause that does."""
    protocol = fsspec.core.split_protocol(str(url))[0]
    kind = {None: _Folder, "file": _Folder, "http": _Web, "https": _Web}.get(protocol, _Remote)
    title = re.sub(r"(?<=://)([^/]*|[^?]*)@|\?.*", "", str(url)) if protocol else str(url)
    try:
        yield kind(str(url), title, options)
    except Exception as error:  # Each file system has exceptions of its own.
        failure = error if isinstance(error, LayerzooError) else _unreachable(title, error)
        try:
            raise failure from None
        finally:
            failure.__context__ = None


def _no_model(name: str, title: str) -> LayerzooError:
    return LayerzooError(f"{title} has no model {name!r}. Check the name and the address.")


def _unreachable(title: str, error: Exception) -> LayerzooError:
    if isinstance(error, aiohttp.ClientResponseError):
        cause = f"it answered {error.status} {error.message}"
    elif isinstance(error, TimeoutError):
        cause = "it timed out, with no answer"
    else:
        cause = re.sub(r"(?s)\W*\w+://.*", "", str(error)) or type(error).__name__
    return LayerzooError(
        f"Cannot use the zoo at {title}: {cause:.200}. Check the address and your access to it."
    )
