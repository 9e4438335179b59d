from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import layerzoo as lz
from layerzoo.analysis import explaining
from tests.helpers import dense, topics

X, Y = topics()
WORDS = [f"=topic{n // 20}-{n}" if n < 80 else f"word{n}" for n in range(600)]


@pytest.fixture(scope="module")
def stack():
    return lz.pretrain("rfn:units=16", X, names=WORDS)


def test_loadings_shares_and_rows_are_those_of_numpy(stack, monkeypatch):
    monkeypatch.setattr(explaining, "_BATCH_ROWS", 70)
    x, h = dense(stack.input_of(0, X)), stack.transform(X)
    for unit in lz.explain(stack, X, columns=5, rows=7):
        code = h[:, unit.number]
        loadings = (x - x.mean(axis=0)).T @ code / len(x) / code.std()
        assert [name for name, _ in unit.columns] == [WORDS[i] for i in np.argsort(-loadings)[:5]]
        assert [v for _, v in unit.columns] == pytest.approx(-np.sort(-loadings)[:5], rel=1e-3)
        assert unit.share == pytest.approx((code > 0).mean())
        assert unit.rows == np.argsort(-code)[:7].tolist()


def test_each_planted_topic_has_a_unit_of_its_own_words_and_rows(stack):
    found = {
        unit.labels[0][0]
        for unit in lz.explain(stack, X, Y)
        if unit.labels[0][1] == 1
        and all(name.startswith(f"=topic{unit.labels[0][0]}") for name, _ in unit.columns)
    }
    assert found == {0, 1, 2, 3}


def test_the_command_prints_writes_and_draws(stack, cli):
    lz.zoo.publish(stack, "m")
    scipy.sparse.save_npz("x.npz", X)
    np.save("y.npy", Y)
    lines = cli(
        "explain", "m", "x.npz", "--label", "y.npy", "-o", "u.csv", "-o", "u.png"
    ).splitlines()
    assert (lines[0].split()[-2:], len(lines)) == (["LABEL", "COLUMNS"], 17)
    assert pd.read_csv("u.csv")["columns"][0].startswith("'=topic")
    assert Path("u.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="End its name with"):
        cli("explain", "m", "x.npz", "-o", "u.doc")


def test_the_heat_map_has_a_block_for_each_topic(stack):
    cells = lz.explain(stack, X).plot().axes[0].images[0].get_array()
    blocks = cells[:40, :16].reshape(4, 10, 4, 4).mean(axis=(1, 3))
    assert blocks.diagonal().min() > 5 * blocks[~np.eye(4, dtype=bool)].max()


def test_a_tables_units_name_its_levels_and_ids(rng):
    retired = np.arange(200) % 2 == 0
    table = pd.DataFrame(
        {
            "who": [f"p{n}" for n in range(200)],
            "age": rng.normal(np.where(retired, 75, 35), 4),
            "job": np.where(retired, "retired", "working"),
            "height": rng.normal(170, 8, 200),
        }
    )
    unit = lz.explain(lz.pretrain("pca:units=2", table, id="who"), table, columns=3)[0]
    loadings = dict(unit.columns)
    assert loadings.keys() == {"age", "job=retired", "job=working"}
    assert loadings["age"] * loadings["job=retired"] > 0 > loadings["age"] * loadings["job=working"]
    assert {retired[int(row[1:])] for row in unit.rows} == {loadings["age"] > 0}


def test_a_first_layer_of_sparse_codes_is_refused(deep_map):
    with pytest.raises(lz.LayerzooError, match="starts with a dense layer"):
        lz.explain(deep_map, "digits")
