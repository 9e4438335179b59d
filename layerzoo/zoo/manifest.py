"""The manifest of a version, and the check of its files against it."""

import hashlib
import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from layerzoo.errors import LayerzooError
from layerzoo.migrations import FORMAT, upgrade
from layerzoo.records import Architecture, Provenance

MANIFEST = "manifest.json"
DIGEST = "manifest.sha256"
WEIGHTS = "weights.npz"
CARD = "README.md"

# No part is empty or starts with a dot, so no path leaves its folder.
_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"
_PLAIN_PATH = re.compile(rf"{_PART}(/{_PART}){{0,3}}")
_REQUIRED = (WEIGHTS, "saved_model.pb")


class FileRecord(Struct, frozen=True):
    sha256: str
    bytes: Annotated[int, Meta(ge=0)]


class Manifest(Struct, frozen=True):
    """`format` is what the version was stored in. The records are always read as today's."""

    format: int
    created: str
    architecture: Architecture
    provenance: Provenance
    stores_training_rows: bool
    libraries: dict[str, str]
    files: dict[str, FileRecord]


class _Header(Struct):
    format: int


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_records(folder: Path) -> dict[str, FileRecord]:
    return {
        path.relative_to(folder).as_posix(): FileRecord(sha256(path), path.stat().st_size)
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest), indent=1))
    (folder / DIGEST).write_bytes(_digest_line((folder / MANIFEST).read_bytes()))


def digest_of(folder: Path) -> str:
    """What identifies a version in every zoo: the hash of its manifest."""
    return sha256(folder / MANIFEST)


def read_manifest(folder: Path, where: object) -> Manifest:
    """The manifest in `folder`, checked. `where` is what messages call the version."""
    content, digest = (existing(folder, name, where).read_bytes() for name in (MANIFEST, DIGEST))
    try:
        found = msgspec.json.decode(content, type=_Header).format
    except msgspec.DecodeError, UnicodeError:
        found = FORMAT
    if found > FORMAT:
        raise LayerzooError(
            f"The {MANIFEST} of {where} is in format {found}, and this layerzoo reads up to "
            f"format {FORMAT}. Upgrade layerzoo to open a newer format."
        )
    if digest != _digest_line(content):
        raise damaged(where, MANIFEST, f"does not match {DIGEST}")
    try:
        upgrade(stored := msgspec.json.decode(content), {})
        manifest = msgspec.convert(stored, Manifest)
    except (msgspec.DecodeError, UnicodeError, LookupError, TypeError) as error:
        raise damaged(where, MANIFEST, f"is not valid ({error})") from None
    for name in manifest.files:
        if not _PLAIN_PATH.fullmatch(name) or name in (MANIFEST, DIGEST):
            raise damaged(where, MANIFEST, f"lists {name!r}, which is no plain path inside it")
    for name in set(_REQUIRED) - manifest.files.keys():
        raise damaged(where, MANIFEST, f"does not list {name}")
    return manifest


def check_file(folder: Path, name: str, manifest: Manifest, where: object) -> Path:
    path, expected = existing(folder, name, where), manifest.files[name]
    if path.stat().st_size != expected.bytes:
        raise damaged(
            where, name, f"has {path.stat().st_size:,} bytes and should have {expected.bytes:,}"
        )
    if sha256(path) != expected.sha256:
        raise damaged(where, name, "does not match its checksum")
    return path


def check_folder(folder: Path, where: object) -> Manifest:
    """Check every file, and that there is none that a server would read unchecked."""
    manifest = read_manifest(folder, where)
    for name in manifest.files:
        check_file(folder, name, manifest, where)
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        known = name in manifest.files or name in (MANIFEST, DIGEST)
        if not (known or path.name.startswith(".") or (path.is_dir() and not path.is_symlink())):
            raise damaged(where, name, "is not in the manifest")
    return manifest


def damaged(where: object, name: str, fault: str) -> LayerzooError:
    return LayerzooError(f"{where} is damaged: {name} {fault}. Pull or publish the model again.")


def _digest_line(content: bytes) -> bytes:
    """In the form that `sha256sum --check` reads."""
    return f"{hashlib.sha256(content).hexdigest()}  {MANIFEST}\n".encode()


def existing(folder: Path, name: str, where: object) -> Path:
    parts = name.split("/")
    if any(folder.joinpath(*parts[: i + 1]).is_symlink() for i in range(len(parts))):
        raise damaged(where, name, "is a link")
    if not (folder / name).is_file():
        raise damaged(where, name, "is missing")
    return folder / name
