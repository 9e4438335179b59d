"""Figure 2 and table 1 of the DRM paper: four maps of MNIST, and the time that each took."""

import layerzoo as lz
from layerzoo.plots import draw_maps
from tests.benchmarks.common import PICTURES, Measured, five_nearest, header, images, row


def deep_autoencoder(x):
    model = lz.finetune(
        lz.pretrain("dbn:components=2,epochs=8", x), x, task="reconstruct", epochs=20
    )
    return model, model.transform(x)


METHODS = {
    "PCA": lambda x: lz.pretrain_transform("pca:units=2", x),
    "DBN 1000-500-250-2": deep_autoencoder,
    "ddrm-full": lambda x: lz.pretrain_transform("ddrm-full", x),
    "ddrm-sub": lambda x: lz.pretrain_transform("ddrm-sub", x),
}


def draw():
    x, y, test, test_labels = images()
    header("Method", "Seconds", "5-NN")
    maps = {}
    for name, fit in METHODS.items():
        with Measured() as run:
            model, points = fit(x)
        test_points = model.transform(test)
        row(name, run.seconds, five_nearest(points, y, test_points, test_labels))
        maps[f"{name}: {run.seconds:,.0f} s"] = test_points[:5000]
    draw_maps(maps, test_labels[:5000]).savefig(PICTURES / "four-maps.png", dpi=120)


PARTS = {"draw": draw}
