"""The curves of a model's training."""

import math

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from layerzoo.errors import LayerzooError
from layerzoo.records import SECONDS, Provenance

_MOST_ACROSS = 3


def draw_curves(provenance: Provenance, title: str | None) -> Figure:
    """A panel for each layer and each phase of fine-tuning that trained by epochs."""
    runs = [run for run in provenance.runs if run.curves.keys() - {SECONDS}]
    if not runs:
        raise LayerzooError(
            "No layer of this model trains by epochs, so it has no curves. Plot its map instead."
        )
    across = min(len(runs), _MOST_ACROSS)
    down = math.ceil(len(runs) / across)
    figure = Figure(figsize=(4 * across + 1, 3 * down + 0.5), layout="constrained")
    for position, run in enumerate(runs, 1):
        axes = figure.add_subplot(down, across, position)
        curves = {name: values for name, values in run.curves.items() if name != SECONDS}
        lines = [axes.plot(range(1, len(v) + 1), v, marker=".")[0] for v in curves.values()]
        for text in axes.legend(lines, list(curves), frameon=False).get_texts():
            text.set_parse_math(False)
        axes.set_title(f"{run.title}, {run.seconds:,.1f} s", fontsize=10, parse_math=False)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    default = f"Training on {provenance.rows:,} rows of {provenance.data}"
    figure.suptitle(default if title is None else title, parse_math=False)
    return figure
