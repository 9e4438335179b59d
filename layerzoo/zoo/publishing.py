"""Models into versions, and back."""

import json
import zipfile
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import keras
import msgspec
import numpy as np

from layerzoo.engine.backends import backend
from layerzoo.errors import LayerzooError
from layerzoo.layers.registry import plugins
from layerzoo.migrations import FORMAT
from layerzoo.models.finetuned import FineTuned
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.records import Architecture, Provenance
from layerzoo.zoo import manifest as manifests
from layerzoo.zoo.card import card
from layerzoo.zoo.export import export
from layerzoo.zoo.names import Ref, check_name
from layerzoo.zoo.store import locate, reading, writable


def publish(
    model: Model,
    name: str,
    *,
    metrics: Mapping[str, float] | None = None,
    notes: Mapping[str, str] | None = None,
) -> Ref:
    """Store a model as the next version of `name`. It appears whole or not at all.

    Of several processes that train together only the first publishes; the others get version 0.

    Args:
        metrics: Figures for its card.
        notes: Text for its card, such as the data's licence.
    """
    if not isinstance(model, Model):
        raise LayerzooError(
            f"Cannot publish {model!r:.60}. Pass what lz.pretrain or lz.finetune gave."
        )
    store = writable(check_name(name))
    if not backend.is_chief():
        return Ref(name, 0)
    provenance = msgspec.structs.replace(
        model.provenance,
        metrics=model.provenance.metrics | {str(k): float(v) for k, v in (metrics or {}).items()},
        notes=model.provenance.notes | {str(k): str(v) for k, v in (notes or {}).items()},
    )
    with store.draft() as draft:
        _write(model, provenance, draft)
        ref = store.commit(draft, name)
    model.origin = str(ref)
    for checkpoint in model.checkpoints:
        checkpoint.unlink(missing_ok=True)
    return ref


def load(ref: Ref | str) -> Stack | FineTuned:
    """The model at `name`, `name@version` or `name@alias`, on the current backend."""
    store, found = locate(ref)
    folder = store.folder(found)
    with reading(folder):
        manifest = manifests.read_manifest(folder, found)
        path = manifests.check_file(folder, manifests.WEIGHTS, manifest, found)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            weights = {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, zipfile.BadZipFile) as error:
        raise manifests.damaged(
            found, manifests.WEIGHTS, f"holds more than plain arrays ({error})"
        ) from None
    kind = FineTuned if manifest.architecture.head else Stack
    model = kind.restore(json.loads((folder / manifests.MANIFEST).read_bytes()), weights)
    model.origin = str(found)
    return model


def as_model(model: Model | Ref | str) -> Model:
    """A model, or the one that a name refers to."""
    if isinstance(model, Ref | str):
        return load(model)
    if not isinstance(model, Model):
        raise LayerzooError(
            f"{model!r:.60} is no model. Pass what lz.pretrain gave, or a name in the zoo."
        )
    return model


def is_trained(item: object) -> bool:
    """Whether this is a model, and not a layer. Text names a model, unless it is a spec."""
    if isinstance(item, str):
        return ":" not in item and all(e.name != item.strip().lower() for e in plugins().entries)
    return isinstance(item, Model | Ref)


def _write(model: Model, provenance: Provenance, folder: Path) -> None:
    arrays = model.arrays()
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise LayerzooError(f"The weight {name} has NaN or infinity. Train the model again.")
    if not np.isfinite(list(provenance.metrics.values())).all():
        raise LayerzooError("A metric is NaN or infinity. Leave it out.")
    architecture = _storable(model.architecture)
    export(model, folder)
    np.savez(folder / manifests.WEIGHTS, allow_pickle=False, **arrays)
    packages = {stage.package for stage in architecture.stages if stage.package}
    libraries = [
        "layerzoo",
        "keras",
        "tensorflow",
        keras.backend.backend(),
        "numpy",
        *sorted(packages),
    ]
    manifest = manifests.Manifest(
        format=FORMAT,
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        architecture=architecture,
        provenance=provenance,
        stores_training_rows=any(stage.holds_rows for stage in model.stages),
        libraries=_versions(libraries),
        files={},
    )
    (folder / manifests.CARD).write_text(card(manifest), "utf-8")
    manifests.write_manifest(
        folder, msgspec.structs.replace(manifest, files=manifests.file_records(folder))
    )


def _storable(architecture: Architecture) -> Architecture:
    """Refuse now what `load` could not read later."""
    try:
        return msgspec.json.decode(msgspec.json.encode(architecture), type=Architecture)
    except (TypeError, msgspec.ValidationError) as error:
        raise LayerzooError(
            f"A layer's options cannot be stored ({error}). Make them numbers, text, or lists of "
            "those."
        ) from None


def _versions(libraries: list[str]) -> dict[str, str]:
    """Some libraries, such as tensorflow-cpu, are installed under another name and left out."""
    return {name: d.version for name in libraries for d in metadata.distributions(name=name)}
