"""The `records` signature: one input for each column of a table, turned into cells in the graph.

This is `data.parsing` for the forms that a request may use. It keeps to TensorFlow's oldest
operations, and holds no lookup table, so that old servers run it with nothing to initialise.
"""

import keyword
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from layerzoo.data.dates import DAY
from layerzoo.data.words import KEY_RULES, MISSING, MISSING_VALUE
from layerzoo.schema import Column, Schema

# Each input costs time in the export and in every request. A table of more numbers than this is a
# matrix, and is served as flat rows only.
MOST_NUMBER_INPUTS = 2000

_ISO_DATE = (
    r"^(\d{4})-(\d\d)(?:-(\d\d)(?:[Tt ](\d\d):(\d\d)(?::(\d\d(?:\.\d+)?))?"
    r" ?(?:[Zz]|([-+])(\d\d):?(\d\d)?)?)?)?$"
)


def has_records(schema: Schema | None) -> bool:
    if schema is None:
        return False
    return not schema.only_numbers or len(schema.features) <= MOST_NUMBER_INPUTS


def input_specs(schema: Schema) -> dict[str, tf.TensorSpec]:
    """Under plain names, since TensorFlow would alter others. `name_inputs` puts them right."""
    return {
        plain: tf.TensorSpec((None,), "float64" if column.type == "number" else "string", plain)
        for plain, column in _plain_names(schema).items()
    }


def cells_of(inputs: dict[str, Any], schema: Schema) -> Any:
    """A float64 matrix of cells, as `lz.read` gives for the same rows."""
    converters = {"category": _positions, "date": _seconds}
    cells = {}
    for plain, column in _plain_names(schema).items():
        values = tf.raw_ops.EnsureShape(input=inputs[plain], shape=[None])
        convert = converters.get(column.type)
        cells[column.name] = convert(values, column) if convert else values
    unused = tf.zeros_like(next(iter(cells.values())))
    return tf.stack([cells[c.name] if c.is_feature else unused for c in schema.placed], axis=1)


def example(schema: Schema, rows: int) -> dict[str, Any]:
    """A request of made-up rows."""
    cells = {"number": 0.0, "category": b"", "date": b"2000-01-01"}
    return {c.name: tf.make_tensor_proto(np.full(rows, cells[c.type])) for c in schema.features}


def name_inputs(folder: Path, schema: Schema) -> None:
    """Give each input of a written model its column's own name: in the signatures that servers
    read, and in the functions that `tf.saved_model.load` restores."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    names = {plain: column.name for plain, column in _plain_names(schema).items()}
    path = folder / "saved_model.pb"
    saved = SavedModel.FromString(path.read_bytes())
    graph = saved.meta_graphs[0]
    for signature in graph.signature_def.values():
        _rename_keys(signature.inputs, names)
    _rename_keywords(graph.object_graph_def, names)
    path.write_bytes(saved.SerializeToString(deterministic=True))


def _rename_keywords(objects: Any, names: dict[str, str]) -> None:
    """The loader takes any names as keywords, but only identifiers as a function's parameters."""
    are_identifiers = all(
        re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and not keyword.iskeyword(name)
        for name in names.values()
    )
    for node in objects.nodes:
        function = node.bare_concrete_function
        if set(function.argument_keywords) == set(names):
            function.argument_keywords[:] = [names[plain] for plain in function.argument_keywords]
            function.ClearField("function_spec")
            stored = objects.concrete_functions[function.concrete_function_name]
            _, keywords = stored.canonicalized_input_signature.tuple_value.values
            if are_identifiers:
                _rename_keys(keywords.dict_value.fields, names)


def _rename_keys(entries: Any, names: dict[str, str]) -> None:
    copies = {key: type(e).FromString(e.SerializeToString()) for key, e in entries.items()}
    entries.clear()
    for key, entry in copies.items():
        entries[names.get(key, key)].CopyFrom(entry)


def _plain_names(schema: Schema) -> dict[str, Column]:
    """They sort as the columns' own names do, since TensorFlow orders keywords by name."""
    ordered = sorted(schema.features, key=lambda column: column.name)
    return {f"column_{rank:07}": column for rank, column in enumerate(ordered)}


def _keys(texts: Any, cased: bool) -> Any:
    for pattern, replacement in KEY_RULES:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts if cased else tf.strings.lower(texts, "utf-8")


def _is_among(texts: Any, choices: tuple[str, ...]) -> Any:
    return tf.reduce_any(tf.equal(tf.strings.lower(tf.strings.strip(texts))[:, None], choices), 1)


def _positions(texts: Any, column: Column) -> Any:
    # The graph cannot normalise Unicode, so it knows each level in every normal form.
    spellings = {
        unicodedata.normalize(form, level): position  # type: ignore[arg-type]
        for form in ("NFKD", "NFKC", "NFD", "NFC")
        for position, level in enumerate(column.levels)
    }
    new = tf.constant(len(column.levels), "float64")
    otherwise = tf.where(_is_among(texts, MISSING), np.float64("nan"), new)
    if not spellings:
        return otherwise
    with tf.init_scope():
        known = _keys(tf.constant(list(spellings)), column.cased).numpy()
    same = tf.equal(_keys(texts, column.cased)[:, None], known)
    found = tf.gather(
        np.array(list(spellings.values()), "float64"), tf.argmax(tf.cast(same, "int32"), 1)
    )
    return tf.where(tf.reduce_any(same, 1), found, otherwise)


def _seconds(texts: Any, column: Column) -> Any:
    missing = _is_among(texts, MISSING_VALUE)
    texts = tf.where(missing, "1970-01-01", tf.strings.strip(texts))

    def check(fine: Any) -> Any:
        message = f"The column {column.name!r} takes dates like 2024-01-31 or 2024-01-31T09:30:00Z"
        return tf.control_dependencies([tf.Assert(tf.reduce_all(fine), [message])])

    def part(template: str) -> Any:
        return tf.strings.to_number(tf.strings.regex_replace(texts, _ISO_DATE, template), "float64")

    with check(tf.strings.regex_full_match(texts, _ISO_DATE)):
        year, month, day, hour, minute, second = (part(rf"0\{n}") for n in range(1, 7))
        zone = part(r"\70\8") * 60 + part(r"\70\9")
        day += tf.cast(tf.strings.length(texts) == len("2024-01"), "float64")
    start, end = _first_day(year, month), _first_day(year, month + 1)
    with check((month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start) & (hour <= 24)):
        seconds = (start + day - 1) * DAY + hour * 3600 + (minute - zone) * 60 + second
    return tf.where(missing, np.float64("nan"), seconds)


def _first_day(year: Any, month: Any) -> Any:
    """The days from 1970 to a month's start. Counted from March, a leap day ends its year."""
    months = year * 12 + month - 3
    year = tf.floor(months / 12)
    leap_days = tf.floor(year / 4) - tf.floor(year / 100) + tf.floor(year / 400)
    days_to_1970 = 719_468
    return 365 * year + leap_days + tf.floor((153 * (months - 12 * year) + 2) / 5) - days_to_1970
