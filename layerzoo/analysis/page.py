"""A map as one HTML file that needs no network."""

import base64
import json
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd

from layerzoo.analysis.colours import Colouring


def map_page(
    points: np.ndarray, colours: Colouring, ids: np.ndarray, id_name: str, title: str, caption: str
) -> str:
    """The page. All of the user's text reaches it as JSON, and its script shows that as text."""
    # The page looks each row's label up in a list of the distinct ones.
    numbers, labels = ([], []) if colours.values is None else pd.factorize(colours.values)
    content = {
        "title": title,
        "caption": caption,
        "idName": id_name,
        "ids": [str(name) for name in ids],
        "points": _packed(points - points.mean(axis=0), "<f4"),
        "name": colours.name,
        "labels": [str(label) for label in np.asarray(labels)],
        "labelOfRow": _packed(numbers, "<i4"),
        "palette": (255 * colours.palette).round().astype(int).tolist(),
        "colourOfRow": _packed(colours.positions, "<u2"),
        "legend": colours.legend,
        "limits": colours.limits and [f"{limit:.5g}" for limit in colours.limits],
    }
    template = resources.files(__package__).joinpath("map.html").read_text("utf-8")
    # With no "<" in it, no text can end the element that holds it.
    return template.replace("__CONTENT__", json.dumps(content).replace("<", "\\u003c"))


def _packed(values: Any, dtype: str) -> str:
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()
