import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import layerzoo as lz
from layerzoo.analysis.colours import colouring
from layerzoo.analysis.scatter import draw_maps
from tests.helpers import blobs

MARKUP = "</script><img src=x onerror=\"document.body.id='ran'\"><!--"

# Appended to the page. It acts as a user would, and writes down what it sees.
VISIT = """<script>
function fire(kind, EventType, [x, y], more) {
  const box = canvas.getBoundingClientRect();
  const place = { clientX: box.left + x, clientY: box.top + y };
  canvas.dispatchEvent(new EventType(kind, { ...place, ...more }));
  draw();
}
const spot = row => [canvas.clientWidth / 2 + (points[2 * row] - view.x) * view.scale,
                     canvas.clientHeight / 2 - (points[2 * row + 1] - view.y) * view.scale];
const pixel = ([x, y]) => [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
const tipAt = at => (fire("pointermove", PointerEvent, at), tip.hidden ? null : tip.textContent);
window.addEventListener("load", () => {
  showAll();
  const start = spot(content.ids.indexOf("007")), scale = view.scale;
  const seen = { corner: tipAt([1, 1]), tip: tipAt(start), pixel: pixel(start) };
  fire("wheel", WheelEvent, start, { deltaY: -500 });
  Object.assign(seen, { zoom: view.scale / scale, zoomedTip: tipAt(start) });
  fire("pointermove", PointerEvent, start, { buttons: 1, movementX: 40 });
  seen.draggedTip = tipAt([start[0] + 40, start[1]]);
  element("reset").click();
  Object.assign(seen, { resetTip: tipAt(start), title: document.title });
  seen.key = element("key").innerText;
  seen.elements = document.images.length + document.body.id;
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


@pytest.fixture(scope="module")
def table():
    x, y = blobs([40, 30], columns=2, apart=8)
    x[0] = x.max(axis=0) + 5  # Alone in a corner.
    return pd.DataFrame(x, columns=["size", "weight"]).assign(
        key=["007", *(f"{MARKUP}{n}" for n in range(1, 70))],
        kind=np.array([MARKUP, "plain"])[y],
        site=["north", "south"] * 35,
    )


@pytest.fixture(scope="module")
def stack(table):
    return lz.pretrain("pca:units=2", table, label="kind", id="key")


def legend_of(figure):
    (legend,) = figure.legends
    return legend.get_title().get_text(), [text.get_text() for text in legend.get_texts()]


def test_a_map_is_coloured_by_any_column_and_says_so(stack, table):
    assert legend_of(lz.plot(stack, table))[0] == "kind"
    assert legend_of(lz.plot(stack, table, label="site")) == ("site", ["north", "south"])
    figure = lz.plot(stack, table, label="weight", rows=50)
    assert figure.axes[1].get_ylabel() == "weight"
    assert re.fullmatch(
        r"A map of 50 of the 70 rows of .*, coloured by weight", figure.get_suptitle()
    )
    with pytest.raises(lz.LayerzooError, match="height"):
        lz.plot(stack, table, label="height")


def test_a_map_is_coloured_by_clusters(stack, table):
    clusters = lz.cluster(table, 2, stack=stack)
    for figure in (lz.plot(stack, table, clusters=clusters), lz.plot(clusters, table)):
        assert legend_of(figure) == ("cluster", ["0", "1"])
    for options in ({"clusters": stack}, {"clusters": clusters, "label": "site"}):
        with pytest.raises(lz.LayerzooError, match="clusters"):
            lz.plot(stack, table, **options)


def test_each_class_has_its_own_colour_and_the_rest_are_named():
    labels = np.array([*np.repeat([f"c{n:02}" for n in range(30)], 2), "x", "y", None], object)
    colours = colouring("kind", labels)
    assert [colours.legend[at] for at in colours.positions[-4:]] == [
        *("c29", "(2 more)", "(2 more)", "(missing)")
    ]
    assert len(np.unique(colours.palette, axis=0)) == 32


def test_an_outlier_does_not_use_up_the_colour_bar():
    assert colouring("price", np.append(np.linspace(0, 1, 999), 1e9)).limits[1] <= 1


def test_one_row_shows_beside_very_many(rng):
    points, labels = rng.normal(size=(60_000, 2)), np.zeros(60_000, int)
    points[0], labels[0] = (20, 20), 1
    colours = colouring("kind", labels)
    image = draw_maps({"": points}, colours).axes[0].images[0].get_array()
    (cell,) = (corner := image[300:, 300:])[corner[..., 3] > 0.4]
    np.testing.assert_allclose(cell[:3], colours.palette[1])


def test_the_command_writes_a_page_that_holds_text_as_text(stack, table, cli):
    lz.zoo.publish(stack, "rows")
    table.to_csv("rows.csv", index=False)
    cli("plot", "rows", "rows.csv", "-o", "map.html")
    page = Path("map.html").read_text("utf-8")
    assert "<img" not in page
    assert "http:" not in page and "https:" not in page
    content = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert sorted(content["ids"]) == sorted(table["key"])
    with pytest.raises(SystemExit, match="Only a map"):
        cli("plot", "rows", "rows.csv", "-o", "layers.html", "--kind", "layers")


@pytest.mark.slow
def test_in_a_browser_one_can_zoom_drag_and_point_at_a_row(stack, table, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not browser:
        pytest.skip("There is no Chromium")
    lz.plot(stack, table, page := tmp_path / "map.html", title=MARKUP)
    page.write_text(page.read_text("utf-8").replace("</body>", f"{VISIT}</body>"), "utf-8")
    options = [
        *("--headless", "--no-sandbox", "--window-size=1000,800", "--dump-dom"),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"),
    ]
    done = subprocess.run(
        [browser, *options, page.as_uri()], capture_output=True, text=True, timeout=60, check=True
    )
    seen = json.loads(html.unescape(re.search(r"<body.*?>(.*)</body>", done.stdout, re.S)[1]))
    tips = {seen[name] for name in ("tip", "zoomedTip", "draggedTip", "resetTip")}
    assert (tips, seen["corner"]) == ({f"key: 007\nkind: {MARKUP}"}, None)
    assert seen["zoom"] > 2
    assert seen["pixel"] == [31, 119, 180, 255]
    assert (seen["title"], seen["key"].split("\n")) == (MARKUP, ["kind", MARKUP, "plain"])
    assert seen["elements"] == "0"
