"""Writing files so that a failure leaves the old ones as they were."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from layerzoo.errors import LayerzooError

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a draft beside `path`, which takes its place only if the block succeeds."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        draft.touch()
        yield draft
        flush(draft)
        draft.replace(target)
    except OSError as error:
        raise LayerzooError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check that its folder exists, is writable and has room."
        ) from error
    finally:
        if draft.exists():
            draft.unlink()


def flush(path: Path) -> None:
    """Force a file to disk, so that a rename cannot outlive its contents in a power cut."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
