import shlex

import numpy as np
import pandas as pd
import pytest

import layerzoo as lz
from layerzoo.zoo.manifest import digest_of
from tests.helpers import P, dense, topics

QUICK = "rfn:units=4,epochs=3"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 40))
    return pd.DataFrame({"u": u, "v $(x)": v, "zip": [10, 20] * 20, "y": np.where(u > 0, "a", "b")})


def test_a_published_stack_grows_and_keeps_its_codes(published, small_stack, digits, cli):
    x, before = digits[0], digest_of(lz.zoo.path("digits"))
    np.save("some.npy", x[:200])
    assert cli("pretrain", "some.npy", "digits", "pca:units=5", "--name", "digits") == "digits@2\n"
    grown = lz.zoo.load("digits")
    for depth in (1, 2):
        np.testing.assert_array_equal(grown.transform(x, depth), small_stack.transform(x, depth))
    alone = lz.pretrain("pca:units=5", small_stack.transform(x[:200]), scaling="none")
    np.testing.assert_allclose(
        grown.transform(x), alone.transform(grown.transform(x, 2)), atol=1e-3
    )
    assert grown.provenance.parent == "digits@1"
    assert [run.title for run in grown.provenance.runs][1:] == ["layer 2 (dae)", "layer 3 (pca)"]
    assert digest_of(lz.zoo.path(lz.zoo.verify("digits@1"))) == before

    lower = grown.cut(1)
    np.testing.assert_array_equal(lower.transform(x), small_stack.transform(x, 1))
    assert (lower.provenance.parent, len(lower.provenance.runs)) == ("digits@2", 1)
    assert lower[0] is not grown[0]


def test_stacks_of_patches_and_of_sparse_codes_grow(digits):
    images, counts = digits[0][:100].reshape(-1, 8, 8), topics(rows=60)[0]
    conv = ["patches:size=4", QUICK, "pool:grid=2"]
    for layers, x in (("drm:experts=3", counts), (conv, images)):
        stack = lz.pretrain(layers, x)
        grown = lz.pretrain([stack, "pca:units=3"], x[:50])
        np.testing.assert_array_equal(*(dense(s.transform(x, stack.depth)) for s in (grown, stack)))
    odd = np.vstack([images, 16 * np.eye(8)[None, ::-1]])
    assert stack.anomaly(odd).argmax() == 100
    further = lz.pretrain(stack, images[50:], reuse="further")
    np.testing.assert_array_equal(further[0].kernel, stack[0].kernel)
    assert not np.allclose(further[1].loadings, stack[1].loadings)


def test_training_goes_on_from_the_weights_or_starts_afresh(digits):
    x, layers = digits[0][:300], ["pca:units=12", "rfn:units=6,epochs=4", "pca:units=2"]
    stack = lz.pretrain(layers, x)
    before, further = stack.arrays(), lz.pretrain(stack, x, reuse="further")
    first, again = (s.provenance.runs[-2].curves["loss"] for s in (stack, further))
    assert again[0] < first[-1] < first[0]
    np.testing.assert_array_equal(further.transform(x, 1), stack.transform(x, 1))
    np.testing.assert_allclose(further.transform(x).mean(axis=0), 0, atol=1e-4)
    np.testing.assert_equal(stack.arrays(), before)
    assert further.provenance.parent == f"an unpublished {stack!r}"

    new = digits[0][300:500]
    afresh = lz.pretrain(stack, new, reuse="afresh", seed=1)
    np.testing.assert_equal(afresh.arrays(), lz.pretrain(layers, new, seed=1).arrays())


def test_a_fresh_start_keeps_the_roles_and_types_of_columns(table):
    stack = lz.pretrain("pca:units=2", table, label="y", types={"zip": "category"})
    schema = lz.pretrain(stack, table.assign(zip=table["zip"] + 1), reuse="afresh").schema
    assert (schema["y"].reason, schema["zip"].levels) == ("label", ["11", "21"])
    for other, message in (
        (table.drop(columns="u"), "lacks the column 'u'"),
        (table.assign(w=table["u"]), "has the column 'w', which the trained stack does not take"),
    ):
        with pytest.raises(lz.LayerzooError, match=message):
            lz.pretrain([stack, "pca"], other)
    with pytest.raises(lz.LayerzooError, match=r"No layer .* can go on"):
        lz.pretrain(stack, table, reuse="further")


def test_what_could_not_act_is_refused(patterns):
    for layers, options, message in (
        (patterns, {}, "trained already"),
        (["pca", patterns], {}, "only be the bottom"),
        ([patterns, "pca"], {"scaling": "counts"}, "keeps its own scaling"),
        ([patterns, "pca"], {"depth": 2}, "depth cannot be 2"),
        ("pca", {"reuse": "further"}, "act on a trained stack"),
        (["absent@1", "pca"], {}, "Unknown model 'absent'"),
    ):
        with pytest.raises(lz.LayerzooError, match=message):
            lz.pretrain(layers, P, **options)


def test_a_cards_commands_give_its_models_codes(table, cli, tmp_path):
    table.to_csv(path := tmp_path / "-my table; x.csv", index=False, encoding="utf-16")
    reading = {"label": "y", "types": {"zip": "category"}, "encoding": "utf-16"}
    stack = lz.pretrain(lz.layer(QUICK, dropout=0.1), path, seed=3, ignore="v $(x)", **reading)
    model = lz.finetune(stack, path, epochs=2, teachers=False, class_weight={"a": 2}, **reading)
    card = (lz.zoo.path(lz.zoo.publish(model, "m")) / "README.md").read_text()
    assert str(tmp_path) not in card
    commands = [shlex.split(line) for line in card.splitlines() if line.startswith("    layerzoo")]
    assert [command[1] for command in commands] == ["pretrain", "finetune"]
    for command in commands:
        cli(*command[1:])
    np.testing.assert_array_equal(lz.zoo.load("again-1").transform(table), stack.transform(table))
    np.testing.assert_array_equal(lz.zoo.load("again").predict(table), model.predict(table))
