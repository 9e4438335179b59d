"""Measurements as plain values that also show as a table."""

from typing import Any

from layerzoo.display import html_table, text_table

_HEADINGS = {
    "model": "MODEL",
    "depth": "DEPTH",
    "layer": "LAYER",
    "units": "UNITS",
    "own_score": "OWN SCORE",
    "linear_probe": "PROBE",
    "nearest_neighbours": "5-NN",
    "clustering": "CLUSTERING",
    "sparsity": "ZEROS",
    "dead_units": "DEAD",
    "reconstruction_error": "RECONSTRUCTION MSE",
}
_SCORES = {"classify": " Scores are accuracies.", "regress": " Scores are R²."}


class Report(dict[str, Any]):
    """What `lz.evaluate` and `lz.compare` give: a dict of JSON values."""

    @property
    def caption(self) -> str:
        """What a table does not say itself. A fine-tuned model's one line needs none."""
        return f"On {self['rows']:,} rows.{_SCORES.get(self['task'], '')}" * bool(self._entries)

    def text(self) -> str:
        if self._entries:
            return text_table(self._lines())
        error, interval = self._error()
        r2 = f", R² {self['r2']:.3f}" if "r2" in self else ""
        return f"{self['metric']} {error} (95% interval {interval}){r2}, on {self['rows']:,} rows"

    def _repr_html_(self) -> str:
        return html_table(self._lines(), self.caption)

    @property
    def _entries(self) -> list[dict[str, Any]]:
        return self.get("depths") or self.get("models") or []

    def _error(self) -> tuple[str, str]:
        form = ".2%" if self["task"] == "classify" else ".4g"
        return format(self["error"], form), " to ".join(format(v, form) for v in self["interval"])

    def _lines(self) -> list[list[Any]]:
        if not self._entries:
            r2 = {"R²": f"{self['r2']:.3f}"} if "r2" in self else {}
            headings = [self["metric"], "95% interval", *r2, "rows"]
            return [headings, [*self._error(), *r2.values(), f"{self['rows']:,}"]]
        shown = [key for key in _HEADINGS if any(e.get(key) is not None for e in self._entries)]
        rows = [[_cell(entry.get(key)) for key in shown] for entry in self._entries]
        return [[_HEADINGS[key] for key in shown], *rows]


def _cell(value: Any) -> Any:
    return f"{value:.3f}" if isinstance(value, float) else "" if value is None else value
