"""Looking at and tidying the zoo. Nothing here imports Keras."""

from pathlib import Path
from typing import Any

import msgspec

from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike
from layerzoo.records import role_of
from layerzoo.zoo.manifest import read_manifest
from layerzoo.zoo.names import LATEST, Ref, check_alias, check_name, split_ref
from layerzoo.zoo.store import Store, bundled, editable, home, locate, reading


def list_versions(
    name: str | None = None, url: PathLike | None = None, **storage_options: Any
) -> list[dict[str, Any]]:
    """A summary of each version: the user's, then the bundled ones.

    `score` is the model's first metric, or else its last loss, and `measure` says which. A damaged
    version has `error`. So has a model whose index or folder is unreadable, with no version.

    Args:
        url: List the team's zoo at this address instead.
        storage_options: For its fsspec file system, such as `endpoint_url`.
    """
    if url is not None:
        from layerzoo.zoo.remote import manifests_at

        with manifests_at(url, name and check_name(name), storage_options) as store:
            return [row for n in store.names() for row in _summaries(store, n)]
    if storage_options:
        raise LayerzooError(f"{min(storage_options)} is for a team's zoo. Give its url too.")
    if name is not None:
        return _summaries(locate(check_name(name))[0], name)
    return [
        row for store in (home(), bundled()) for n in store.names() for row in _summaries(store, n)
    ]


def show(ref: Ref | str) -> dict[str, Any]:
    """The manifest of a version, with its name, number, aliases and folder."""
    store, found = locate(ref)
    return {
        **found._asdict(),
        "aliases": store.index(found.name).aliases_of(found.version),
        "path": str(store.folder(found)),
        **msgspec.to_builtins(read_manifest(store.folder(found), found)),
    }


def path(ref: Ref | str) -> Path:
    """The folder of a version, which is a SavedModel."""
    store, found = locate(ref)
    return store.folder(found)


def verify(ref: Ref | str) -> Ref:
    """Check every file of a version. The error names the first that is wrong."""
    store, found = locate(ref)
    store.check(found)
    return found


def alias(ref: Ref | str, alias: str) -> Ref:
    """Point `name@alias` at a version, in place of any that it named before."""
    _, found = locate(ref)
    editable(found.name).set_alias(found, check_alias(alias))
    return found


def unalias(ref: str) -> None:
    """Delete the alias in `name@alias`. The version stays."""
    name, selector = split_ref(ref)
    locate(name)
    editable(name).remove_alias(name, selector)


def remove(ref: Ref | str) -> Ref:
    """Delete one version. Its number is never used again."""
    _, found = locate(ref)
    if split_ref(ref)[1] == LATEST:
        raise LayerzooError(f"Say which version to remove, as in {found}.")
    editable(found.name).remove(found)
    return found


def _summaries(store: Store, name: str) -> list[dict[str, Any]]:
    is_bundled = store.root == bundled().root
    model: dict[str, Any] = {"name": name, "version": None, "aliases": [], "bundled": is_bundled}
    try:
        index, versions = store.index(name), store.versions(name)
    except LayerzooError as error:
        return [model | {"error": str(error)}]
    summaries = []
    for version in versions:
        ref = Ref(name, version)
        summary = model | {"version": version, "aliases": index.aliases_of(version)}
        try:
            with reading(store.folder(ref)):
                manifest = read_manifest(store.folder(ref), ref)
        except LayerzooError as error:
            summary["error"] = str(error)
        else:
            architecture, provenance = manifest.architecture, manifest.provenance
            measure, score = next(iter(provenance.metrics.items()), ("loss", provenance.last_loss))
            summary |= {
                "kind": role_of(architecture),
                "columns": architecture.inputs.columns,
                "layers": [stage.layer for stage in architecture.stages],
                "units": architecture.widths,
                "data": provenance.data,
                "bytes": sum(file.bytes for file in manifest.files.values()),
                "created": manifest.created,
                "measure": None if score is None else measure,
                "score": score,
            }
        summaries.append(summary)
    return summaries
