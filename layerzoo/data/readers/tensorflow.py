"""Reading tensorflow-datasets and `tf.data.Dataset`."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.spool import spool
from layerzoo.errors import LayerzooError, abridge, unknown

# NAME may hold a config and a version, and SPLIT a slice, so both may have colons.
_SOURCE = re.compile(r"tfds:(?P<name>[\w./-]+(?::\d+\.[\d*]+\.[\d*]+)?)(?::(?P<split>.+))?")


def read_tfds(source: str) -> Dataset:
    """`tfds:NAME[:SPLIT]`. The images of an example, or else its supervised input, are a row."""
    parts = _SOURCE.fullmatch(source)
    if not parts:
        raise LayerzooError(f"Cannot read {source!r}. Write it as tfds:NAME or tfds:NAME:SPLIT.")
    tfds = _import_tfds()
    builder = _prepare(tfds, parts["name"])
    split = parts["split"] or "train"
    try:
        examples = builder.as_dataset(split=split)
    except KeyError, ValueError, AssertionError:
        raise unknown(f"split of {parts['name']}", split, map(str, builder.info.splits)) from None

    features = builder.info.features
    input_key, label_key = (builder.info.supervised_keys or (None, None))[:2]
    keys = [key for key in features if isinstance(features[key], tfds.features.Image)]
    keys = sorted(keys) if input_key in (None, *keys) else [input_key]
    if not keys or any(isinstance(features[key], tfds.features.FeaturesDict) for key in keys):
        raise LayerzooError(
            f"{source} has no one array of features among {abridge(features)}. "
            "Map it to a tf.data.Dataset of rows, and pass that."
        )
    if any(None in features[key].shape for key in keys):
        raise LayerzooError(
            f"The examples of {source} differ in size. Resize them in a tf.data.Dataset, and pass "
            "that."
        )

    def arrays(batch: dict[str, Any]) -> tuple[np.ndarray, ...]:
        rows = np.concatenate([batch[key] for key in keys], axis=1) if keys[1:] else batch[keys[0]]
        return (rows, batch[label_key]) if label_key else (rows,)

    dataset = _gather(map(arrays, examples.batch(1024).as_numpy_iterator()), source)
    labels = dataset.labels
    has_classes = label_key and isinstance(features[label_key], tfds.features.ClassLabel)
    if has_classes and labels is not None and (labels < 0).any():
        dataset.labels = np.where(labels < 0, np.nan, labels)  # TFDS writes -1 for "no label".
    return dataset


def read_tf_dataset(examples: Any) -> Dataset:
    """Examples or `(example, label)` pairs, batched or not."""
    import tensorflow as tf

    name = "the tf.data.Dataset"
    if examples.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise LayerzooError("The tf.data.Dataset never ends. Leave out its repeat().")
    specs = (
        examples.element_spec
        if isinstance(examples.element_spec, tuple)
        else (examples.element_spec,)
    )
    if not all(isinstance(spec, tf.TensorSpec) for spec in specs) or len(specs) > 2:
        raise LayerzooError("Map the tf.data.Dataset to rows, or to pairs of a row and its label.")
    if not _is_batched(examples, specs[0].shape):
        examples = examples.batch(1024)
    try:
        batches = examples.as_numpy_iterator()
        return _gather((b if isinstance(b, tuple) else (b,) for b in batches), name)
    except tf.errors.InvalidArgumentError as error:
        raise LayerzooError(f"Cannot read {name} as rows of one size: {error.message}") from None


def _is_batched(examples: Any, shape: Any) -> bool:
    if shape.rank is None:
        raise LayerzooError("The tf.data.Dataset has no shape. Set it with tf.ensure_shape.")
    if shape.rank < 2:
        return False
    # With drop_remainder a batch has a fixed size, as an image has. Only the pipeline can tell.
    steps = [examples]
    while shape[0] is not None and steps:
        step = steps.pop()
        if "Batch" in type(step).__name__:
            return True
        steps += [] if "Unbatch" in type(step).__name__ else step._inputs()
    return shape[0] is None


def _gather(batches: Iterator[tuple[np.ndarray, ...]], name: str) -> Dataset:
    labels: list[np.ndarray] = []

    def rows() -> Iterator[tuple[np.ndarray]]:
        for batch in batches:
            labels.extend(batch[1:])
            if batch[0].dtype == object:
                raise LayerzooError(f"{name} holds text. Turn it into numbers first.")
            yield (batch[0],)

    dataset = from_array((spool(rows()) or [np.empty(0)])[0], name)
    if labels:
        joined = np.concatenate(labels)
        dataset.labels = (
            np.char.decode(joined.astype(bytes), "utf-8") if joined.dtype == object else joined
        )
    return dataset


def _import_tfds() -> Any:
    try:
        import tensorflow as tf
        import tensorflow_datasets as tfds
    except ImportError:
        raise LayerzooError(
            "tfds: sources need tensorflow and tensorflow-datasets. Install them."
        ) from None
    import keras

    if keras.backend.backend() != "tensorflow":
        with contextlib.suppress(RuntimeError):  # Too late, if the program has used it already.
            tf.config.set_visible_devices([], "GPU")
    return tfds


def _prepare(tfds: Any, name: str) -> Any:
    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    try:
        builder = tfds.builder(name)
    except tfds.core.DatasetNotFoundError, ValueError:
        raise unknown(
            "TFDS data set", name, tfds.list_builders(with_community_datasets=False)
        ) from None
    try:
        with contextlib.redirect_stdout(sys.stderr if sys.stderr.isatty() else io.StringIO()):
            builder.download_and_prepare()
    except Exception as error:
        raise LayerzooError(
            f"Cannot fetch tfds:{name} ({str(error)[:200]}). Check the network, or put its files "
            f"in {builder.data_dir_root}/downloads/manual."
        ) from error
    return builder
