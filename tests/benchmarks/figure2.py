"""Figure 2 and table 1 of the DRM paper: four maps of MNIST, and the time that each took.

The two DRMs come from the last run of `drm full` and `drm sub`, if there was one.
"""

import numpy as np

import layerzoo as lz
from layerzoo.analysis.colours import colouring
from layerzoo.analysis.scatter import draw_maps
from tests.benchmarks.common import (
    PICTURES,
    Measured,
    five_nearest,
    header,
    images,
    remembered,
    row,
)
from tests.benchmarks.drm import mapped


def fitted(fit):
    x, y, test, test_labels = images()
    with Measured() as run:
        model = fit(x)
        points, test_points = model.transform(x), model.transform(test)
    nearest = five_nearest(points, y, test_points, test_labels)
    return {"seconds": run.seconds, "nearest": nearest, "points": test_points}


def deep_autoencoder(x):
    stack = lz.pretrain("dbn:components=2,epochs=5", x)
    return lz.finetune(stack, x, task="reconstruct", epochs=15, validation=0)


def from_the_paper(recipe):
    return remembered(("map", recipe), lambda: mapped(recipe, images())[1])


def draw():
    results = {
        "PCA": fitted(lambda x: lz.pretrain("pca:units=2", x)),
        "DBN 1000-500-250-2": fitted(deep_autoencoder),
        "ddrm-full": from_the_paper("ddrm-full"),
        "ddrm-sub": from_the_paper("ddrm-sub"),
    }
    header("Method", "Seconds", "5-NN")
    maps = {}
    for name, result in results.items():
        row(name, result["seconds"], result["nearest"])
        maps[f"{name}: {result['seconds']:,.0f} s"] = np.array(result["points"][:5000])
    draw_maps(maps, colouring("digit", images()[3][:5000])).savefig(
        PICTURES / "four-maps.png", dpi=120
    )


PARTS = {"draw": draw}
