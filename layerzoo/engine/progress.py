"""Progress bars, on a terminal or in a notebook only: piped output stays clean."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

type Advance = Callable[..., None]

_DRAWINGS_A_SECOND = 4


@contextmanager
def progress_bar(title: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Yield `advance(amount, note="")`, which moves a bar that shows the time left."""
    shell = "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython()
    if hasattr(shell, "kernel"):
        yield _notebook_bar(title, total, done)
        return
    if not sys.stderr.isatty():
        yield lambda amount, note="": None
        return

    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console.Console(stderr=True),
        refresh_per_second=_DRAWINGS_A_SECOND,
    ) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")
        yield lambda amount, note="": bar.update(task, advance=amount, note=note)


def _notebook_bar(title: str, total: int, done: int) -> Advance:
    """One output that is drawn anew. Rich would need ipywidgets for that."""
    output, drawn = sys.modules["IPython.display"].DisplayHandle(), 0.0

    def picture(note: str) -> dict[str, str]:
        text = f"{title}  {done / max(total, 1):.0%}  {note}"
        bar = f'<progress value="{done}" max="{total}"></progress> {html.escape(text)}'
        return {"text/plain": text, "text/html": bar}

    def advance(amount: int, note: str = "") -> None:
        nonlocal done, drawn
        done += amount
        if done >= total or time.monotonic() - drawn > 1 / _DRAWINGS_A_SECOND:
            output.update(picture(note), raw=True)
            drawn = time.monotonic()

    output.display(picture(""), raw=True)
    return advance
