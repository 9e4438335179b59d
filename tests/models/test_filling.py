from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import layerzoo as lz
from layerzoo.models import filler


def orders(count, seed):
    """The product of two columns, and a word that depends on two, are beyond any sum of terms."""
    rng = np.random.default_rng(seed)
    width, height = rng.uniform(-1, 1, (2, count))
    return pd.DataFrame(
        {
            "width": width,
            "height": height,
            "area": 1e9 + 100 * width * height,
            "corner": np.where((width > 0) == (height > 0), "same", "other"),
            "sent": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.rint(200 * width), "D"),
            "boxes": np.rint(5 * height).astype(int) + 10,
        }
    )


@pytest.fixture(scope="module")
def stack():
    return lz.pretrain("pca:units=4", orders(1500, 0))


def test_cells_are_filled_from_the_others(stack):
    whole = orders(200, 1)
    for holes, most in (({}, 0.05), ({"corner": None}, 0.2)):
        filled = stack.impute(whole.assign(area=np.nan, **holes))
        assert np.mean((filled["area"] - whole["area"]) ** 2) < most * whole["area"].var()
    assert (filled["corner"] == whole["corner"]).mean() > 0.93
    late = stack.impute(whole.assign(sent=pd.NaT))["sent"] - whole["sent"]
    assert late.abs().mean() < pd.Timedelta(days=5)


def test_nothing_else_changes(stack, rng):
    table = orders(40, 2).astype({"width": "float32", "corner": "category", "boxes": "Int64"})
    table = table.mask(rng.random(table.shape) < 0.3).assign(note=[None, "x"] * 20).iloc[::-1, ::-1]
    table.index = ["twice"] * 40
    before, filled = table.copy(), stack.impute(table)
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(filled.mask(table.isna().to_numpy()), table)
    assert filled.isna().sum().to_dict() == dict.fromkeys(table, 0) | {"note": 20}
    (record,) = stack.impute([dict.fromkeys(orders(1, 0))]).to_dict("records")
    assert record["corner"] in ("same", "other") and abs(record["area"] - 1e9) < 50


def test_a_frames_cells_are_filled_with_their_own_kind_of_value(rng):
    u = rng.normal(size=60)
    table = pd.DataFrame({"u": u, "twice": ["?", *2 * u[1:]], "bin": pd.cut(u, 2)})
    holed = table.assign(bin=table["bin"].mask(u == u.max()))
    filled = lz.pretrain("pca", holed).impute(holed)
    assert filled["twice"][0] == pytest.approx(2 * u[0], abs=0.5)
    pd.testing.assert_series_equal(filled["bin"], table["bin"])


def test_a_file_is_filled_in_its_own_writing_and_can_be_read_again(cli, rng):
    days, shares = rng.integers(13, 29, 80), rng.integers(10, 90, 80)
    rows = [
        f"{n:03};{d}.01.2024;{s},5%;{s},25 €;{'ab'[int(s > 50)]};ok"
        for n, (d, s) in enumerate(zip(days, shares, strict=True))
    ]
    rows[:2] = ["000;;?;80,25 €;;", "001;20.01.2024;20,5%;;NA;=1+1"]
    Path("t.csv").write_text("\n".join(["code;day;share;price;kind;status", *rows]), "utf-8")
    cli("pretrain", "t.csv", "pca", "--name", "t", "--id", "code", "--label", "status")
    cli("impute", "t", "t.csv", "-o", "filled.csv")
    written = pd.read_csv("filled.csv", dtype=str, keep_default_na=False)
    assert [";".join(row) for row in written.to_numpy()[2:]] == rows[2:]
    assert written["status"][:2].tolist() == ["", "'=1+1"]
    day, share, price, kind = lz.zoo.load("t").read("filled.csv").rows.raw(slice(2)).T
    assert not np.isnan([day, kind]).any()
    np.testing.assert_allclose([100 * share[0], price[1]], [80.5, 20.25], atol=6)


def test_a_table_too_small_for_regressions_is_filled_by_the_layers(rng):
    x = rng.normal(size=(40, 1)) * np.arange(1, 11)
    stack = lz.pretrain("pca:units=1", pd.DataFrame(x))
    holed = np.where(np.arange(10) == 3, np.nan, x)
    filled = stack.impute(holed)
    assert not stack.learnt["filler"]
    np.testing.assert_allclose(filled, x, atol=0.15)
    np.testing.assert_array_equal(filled[:, 4:], x[:, 4:])


def test_the_regression_is_a_ridge_and_damps_noise_more(rng):
    x = rng.normal(size=(200, 20)).astype("float32")

    def penalty_for(y):
        kernel = filler._ridge(x, y[:, None].astype("float64"))[:-1, 0]
        fits = {p: Ridge(p, fit_intercept=False).fit(x, y - y.mean()) for p in filler._PENALTIES}
        return next(p for p, fit in fits.items() if np.allclose(kernel, fit.coef_, atol=1e-5))

    assert penalty_for(rng.normal(size=200)) > 100 * penalty_for(x[:, 0])


def test_no_centre_is_a_training_row(rng):
    points = np.vstack([rng.normal(size=(80, 3)), 100 * rng.normal(size=(20, 3))]).astype("float32")
    centres = filler._centres(points, np.ones_like(points), rng)
    assert len(centres) and np.abs(centres[:, None] - points).max(axis=2).min() > 1e-3


def test_a_stack_that_cannot_fill_names_the_layer():
    table = orders(60, 0)
    with pytest.raises(lz.LayerzooError, match=r"Layer 2 \(drm\) cannot decode.*auto"):
        lz.pretrain(["pca", "drm:experts=2"], table).impute(table)
