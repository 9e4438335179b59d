"""The model card: a manifest, for people."""

import re
import shlex
import textwrap
from collections.abc import Iterator

from layerzoo.display import printable
from layerzoo.errors import abridge
from layerzoo.layers.specs import format_spec
from layerzoo.records import AGAIN, DATA, LABELS, NAMES, SECONDS, Provenance, role_of
from layerzoo.zoo.manifest import Manifest


def card(manifest: Manifest) -> str:
    """Markdown that also reads well as plain text."""
    return "\n".join(_lines(manifest)) + "\n"


def _lines(manifest: Manifest) -> Iterator[str]:
    architecture, provenance = manifest.architecture, manifest.provenance
    inputs, head = architecture.inputs, architecture.head
    yield f"# A layerzoo {role_of(architecture)}\n"
    if inputs.schema and not inputs.schema.only_numbers:
        yield f"- Input: a table, of which {len(inputs.schema.features):,} columns are used"
    else:
        kind = f" of {inputs.kind}" if inputs.kind else ""
        span = f"from {inputs.low:g} to {inputs.high:g}"
        yield f"- Input: {inputs.columns:,} raw columns{kind}, {span}"
    if inputs.names and not inputs.schema:
        yield f"- Columns, in order: {abridge(map(_literal, inputs.names), 50)}"
    yield f"- Codes: {architecture.units:,} columns"
    if head and head.classes:
        yield f"- Classes: {abridge(map(_literal, head.classes), 50)}"
    yield f"- Data: {_literal(provenance.data)}, {provenance.rows:,} rows"
    yield f"- Fingerprint of the data: {_literal(provenance.fingerprint[:16])}"
    yield f"- Seed: {provenance.seed}"
    if provenance.parent:
        yield f"- Parent: {_literal(provenance.parent)}"
    if manifest.stores_training_rows:
        yield "- **Its weights hold training rows.** Whoever has this model has that data."
    for name, text in provenance.notes.items():
        yield f"- {_literal(name)}: {_literal(text)}"
    libraries = ", ".join(f"{name} {version}" for name, version in manifest.libraries.items())
    yield f"- Made: {_literal(manifest.created)}, with {_literal(libraries)}"

    if inputs.schema:
        yield "\n## Columns\n"
        # Indented text is a block of code, in which nothing is markup.
        yield textwrap.indent(inputs.schema.text(brief=True), "    ")

    yield "\n## Layers\n"
    for number, (stage, width) in enumerate(
        zip(architecture.stages, architecture.widths, strict=True), 1
    ):
        spec = format_spec(stage.layer, stage.config)
        yield f"{number}. {stage.input.columns:,} → {width:,}: {_literal(spec)}"

    yield "\n## Training\n"
    for run in provenance.runs:
        curves = [
            f"{_literal(name)} {values[0]:.4g} → {values[-1]:.4g} in {len(values):,} epochs"
            for name, values in run.curves.items()
            if values and name != SECONDS
        ]
        yield f"- {_literal(run.title)}: {'; '.join([f'{run.seconds:g} s', *curves])}"
    if provenance.metrics:
        yield "\n## Metrics\n"
        yield from (
            f"- {_literal(name)}: {value:.4g}" for name, value in provenance.metrics.items()
        )
    yield from _commands(provenance)


def _commands(provenance: Provenance) -> Iterator[str]:
    words = [word for command in provenance.commands for word in command]
    if not words or not all(word.isprintable() for word in words):
        return
    yield "\n## To make it again\n"
    *before, last = provenance.commands
    for command in (*before, [*last, "--name", AGAIN]):
        yield f"    {shlex.join(['layerzoo', *command])}"
    if unnamed := [word for word in (DATA, LABELS, NAMES) if word in words]:
        yield f"\nIt was trained from Python. In place of {' and '.join(unnamed)}, name a file."


def _literal(value: object) -> str:
    """A code span, in which nothing is markup."""
    text = printable(value)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if len(fence) > 1 or not text else ""
    return f"{fence}{space}{text}{space}{fence}"
