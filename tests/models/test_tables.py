"""Models of tables with words, dates and empty cells."""

import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import layerzoo as lz
from layerzoo.sklearn import StackClassifier, StackTransformer

JOBS = ["nurse", "Café owner", "None"]


def people(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "name": [f"Person-{seed}-{n}" for n in range(rows)],
            "Âge (years)": rng.integers(18, 80, rows).astype(float),
            "job title": rng.choice(JOBS, rows).astype(object),
            "town": rng.choice(["Graz", "Lyon"], rows).astype(object),
            "Joined": pd.Timestamp("2021") + pd.to_timedelta(rng.integers(0, 9e7, rows), "s"),
            "stamp": 1.7e9 + rng.normal(size=rows),
            "answer": rng.choice([1, 2, 3, 4, 5, 99], rows),
            "site": 1,
        }
    )
    table["status"] = np.where((table["job title"] == "nurse") ^ (table.answer == 99), "a", "b")
    table.loc[::10, "Âge (years)"] = np.nan
    table.loc[::15, "town"] = None
    table.loc[[1, 2], "town"] = "12 Secret Lane"
    return table


@pytest.fixture(scope="module")
def stack():
    return lz.pretrain("dae:units=32,epochs=20", people(), label="status")


@pytest.fixture(scope="module")
def exported(stack, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERZOO_HOME", str(tmp_path_factory.mktemp("zoo")))
        return lz.zoo.path(lz.zoo.publish(stack, "people"))


@pytest.mark.both_backends
def test_the_encoder_agrees_with_plain_pandas(stack):
    table = people()
    age, coded = table["Âge (years)"], table.answer == 99
    seconds = (table.Joined - pd.Timestamp("2021")).dt.total_seconds()
    expected = [
        age.fillna(age.quantile(0.5, "lower")),
        seconds,
        table.stamp,
        table.answer.mask(coded, table.answer[~coded].median()),
        age.isna(),
        *(table["job title"] == job for job in JOBS),
        *(table.town == town for town in ("Graz", "Lyon", "12 Secret Lane")),
        table.town.isna(),
        coded,
        np.cos(2 * np.pi * seconds / 86_400),
        np.sin(2 * np.pi * seconds / 86_400),
    ]
    encoded = stack.input_of(0, table).astype("float64")
    for column in expected:
        column = np.asarray(column, "float64")
        likeness = [np.corrcoef(column, other)[0, 1] for other in encoded.T if other.std()]
        assert max(likeness) > 1 - 1e-6


def test_the_schema_is_shown_and_rare_values_are_not_stored(stack, exported):
    shown = str(stack.schema)
    for line in ("name .*left out .*id", "town .*2 levels, 1 rare pooled", "99 set apart"):
        assert pd.Series(shown.splitlines()).str.contains(line).any()
    card = (exported / "README.md").read_text()
    assert all(line in card for line in shown.splitlines())
    stored = b"".join(path.read_bytes() for path in exported.rglob("*") if path.is_file())
    assert b"Lyon" in stored and b"ecret" not in stored and b"Person" not in stored
    assert pickle.loads(pickle.dumps(stack)).schema == stack.schema


def or_missing(cells):
    return st.one_of(st.none(), cells)


RECORD = st.fixed_dictionaries(
    {
        "Âge (years)": or_missing(st.floats(-50, 200)),
        "job title": or_missing(
            st.sampled_from([*JOBS, " NURSE", "cafe\u0301 owner", "N/A"])
            | st.text('abcé名 ,"', max_size=5)
        ),
        "town": or_missing(st.sampled_from(["Graz", "lyon", "Oslo"])),
        "Joined": or_missing(
            st.dates(pd.Timestamp("2015").date(), pd.Timestamp("2030").date()).flatmap(
                lambda day: st.sampled_from(["", "T09:30", " 23:59:59.5Z", "T01:00:00-03:30"]).map(
                    lambda time: f"{day}{time}"
                )
            )
        ),
        "stamp": or_missing(st.floats(1.7e9 - 5, 1.7e9 + 5)),
        "answer": or_missing(st.sampled_from([1, 5, 7, 99])),
    }
)


def test_a_row_gives_the_same_codes_from_every_source_and_in_the_runtime(stack, exported):
    requests, expected = [], []

    @settings(max_examples=25)
    @given(st.lists(RECORD, min_size=1, max_size=4), st.permutations(range(6)))
    def agree(records, order):
        codes = stack.transform(records)
        frame = pd.DataFrame(records).iloc[:, order].assign(note="x")
        frame.to_csv("t.csv", index=False)
        frame.to_excel("t.xlsx", index=False)
        for source in ("t.csv", "t.xlsx", frame, pl.from_pandas(frame), lz.read(frame)):
            np.testing.assert_allclose(stack.transform(source), codes, atol=1e-4)
        np.testing.assert_allclose(stack.transform(records[0]), codes[:1], atol=1e-4)
        requests.append(records)
        expected.append(codes)

    agree()
    for served, codes in zip(
        lz.testing.run_saved_model(exported, *requests), expected, strict=True
    ):
        np.testing.assert_allclose(served["features"], codes, atol=1e-4)


def test_the_signatures_take_columns_by_name_and_refuse_what_is_no_cell(stack, exported):
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    loaded = tf.saved_model.load(str(exported))
    for record in tf.data.TFRecordDataset(exported / "assets.extra/tf_serving_warmup_requests"):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        assert set(inputs) == {column.name for column in stack.schema.features}
        call = loaded.signatures[request.model_spec.signature_name]
        served = call(**{name: tf.constant(cells) for name, cells in inputs.items()})
        np.testing.assert_allclose(served["features"], stack.transform(inputs), 1e-4, 1e-4)
    for name, cell in (("Joined", "31/01/2024"), ("Joined", "2023-02-29"), ("stamp", np.inf)):
        wrong = {key: tf.constant(cells[:1]) for key, cells in inputs.items()}
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"takes dates|finite"):
            call(**wrong | {name: tf.constant([cell], wrong[name].dtype)})


def test_a_table_of_numbers_is_also_served_as_flat_rows(rng):
    table = pd.DataFrame(rng.normal(size=(50, 3)), columns=["a b", "c", "class"]).assign(one=1.0)
    stack = lz.pretrain("pca:units=2", table)
    np.testing.assert_allclose(
        stack.transform(table), lz.pretrain("pca:units=2", table.values).transform(table), atol=1e-5
    )
    table.iloc[0, 1] = np.nan
    folder = lz.zoo.path(lz.zoo.publish(stack, "numbers"))
    for served in lz.testing.run_saved_model(folder, table.values, table):
        np.testing.assert_allclose(served["features"], stack.transform(table.values), atol=1e-4)
    call = tf.saved_model.load(str(folder)).signatures["records"]
    served = call(**{name: tf.constant(table[name]) for name in ("a b", "c", "class")})
    np.testing.assert_allclose(served["features"], stack.transform(table), atol=1e-4)
    with pytest.raises(lz.LayerzooError, match=r"row 0, column 'c'.*NaN"):
        lz.pretrain("pca:units=2", table.values[1:]).transform(table)


def test_codes_become_a_table_again():
    table = people().set_index("name").drop(columns="status")
    whole = lz.pretrain("pca:units=19", table)
    rebuilt = whole.inverse_transform(pd.DataFrame(whole.transform(table), table.index))
    expected = table.replace("12 Secret Lane", "(other)")
    assert (rebuilt.Joined - table.Joined).abs().max() < pd.Timedelta("10min")
    pd.testing.assert_frame_equal(
        rebuilt.drop(columns="Joined").fillna(np.nan),
        expected.drop(columns="Joined").fillna(np.nan),
        check_dtype=False,
        rtol=0,
        atol=1e-2,
    )


@pytest.mark.slow
def test_the_commands_take_a_raw_table(cli):
    people().to_csv("people.csv", index=False, encoding="cp1252")
    new = people(80, seed=1)
    new.drop(columns="status").to_excel("new.xlsx", index=False)
    raw = ("--encoding", "cp1252", "--type", "answer=category")
    shown = cli("inspect", "people.csv", "--label", "status", *raw)
    assert "6 levels" in shown and "label" in shown
    cli("pretrain", "people.csv", "dae:units=64", "--name", "p", "--label", "status", *raw)
    assert str(lz.zoo.load("p").schema) == shown.rstrip("\n")
    cli("finetune", "p", "people.csv", "--name", "s", *raw)
    cli("predict", "s", "new.xlsx", "-o", "out.csv")
    assert (pd.read_csv("out.csv").label == new.status).mean() > 0.85
    cli("finetune", "p", "people.csv", "--name", "r", "--task", "reconstruct", *raw)
    cli("predict", "r", "new.xlsx", "-o", "out.csv")
    assert (pd.read_csv("out.csv")["job title"].fillna("None") == new["job title"]).mean() > 0.9


def test_the_stored_order_of_day_and_month_settles_a_new_row():
    days = pd.date_range("2024-01-01", periods=40)
    stack = lz.pretrain("pca:units=2", pd.DataFrame({"on": days.strftime("%d/%m/%Y")}))
    np.testing.assert_array_equal(*map(stack.transform, ({"on": "01/02/2024"}, {"on": days[31]})))


@pytest.mark.slow
def test_the_estimators_take_raw_frames_and_missing_labels():
    table, new = people(), people(80, seed=1)
    labels = table.pop("status").where(np.arange(300) % 5 > 0)
    classifier = StackClassifier("dae:units=64").fit(table, labels)
    assert classifier.classes_.tolist() == ["a", "b"]
    assert classifier.score(new.drop(columns="status"), new.status) > 0.85
    fitted = StackTransformer("pca:units=3").set_output(transform="pandas").fit(table)
    codes = fitted.transform(table[::-1])
    assert codes.index.equals(table.index[::-1])
    np.testing.assert_allclose(fitted.stack_.transform(table.iloc[::-1, ::-1]), codes, atol=1e-5)


def test_columns_are_found_by_name_whatever_the_names_are(rng):
    x = rng.normal(size=(40, 4))
    for names in (range(4), [7, 3, 5, 1], pd.date_range("2024", periods=4)):
        frame = pd.DataFrame(x, columns=names)
        stack = lz.pretrain("pca:units=2", frame)
        np.testing.assert_array_equal(stack.transform(frame.iloc[:, ::-1]), stack.transform(x))
    named = pd.DataFrame(x, columns=list("dcba"))
    for first in (x, pd.DataFrame(x)):
        model = lz.finetune(lz.pretrain("pca:units=2", first), named, x[:, 0], epochs=0)
        np.testing.assert_array_equal(model.predict(named[sorted(named)]), model.predict(x))


def test_a_column_that_must_not_or_cannot_be_learnt_from_is_refused(stack, rng):
    table = people()
    for options, message in (
        ({"id": "stamp"}, "learn from the ids"),
        ({"ignore": ["town"]}, "cannot ignore"),
        ({"types": {"answer": "category"}}, "takes 'answer' as a number"),
    ):
        with pytest.raises(lz.LayerzooError, match=message):
            lz.finetune(stack, table, **options)
    table["site"] = rng.integers(0, 3, 300)
    with pytest.raises(lz.LayerzooError, match="'site' varies"):
        lz.finetune(stack, table)
    assert lz.finetune(stack, table, ignore=["site"], epochs=0).task == "classify"
    x = rng.normal(size=(50, 3))
    with pytest.raises(lz.LayerzooError, match="column 2 varies"):
        lz.finetune(lz.pretrain("pca:units=2", x * [1, 50, 0]), x, x[:, 2])


def test_only_data_of_one_kind_is_scaled_as_a_whole(digits, rng):
    def together(x):
        return lz.pretrain("pca:units=2", x).architecture.stages[0].input.bounded

    indicators = np.hstack([np.eye(12)[rng.integers(0, 12, 200)] for _ in range(4)])
    assert not together(np.column_stack([indicators, rng.lognormal(10, 1, 200)]))
    assert not together(rng.choice([0, 1, 2, 3, 99], (200, 10)))
    assert together(rng.poisson(rng.lognormal(-2, 1, 100), (200, 100)))
    pixels = lz.pretrain("pca:units=2", pd.DataFrame(digits[0]).add_prefix("p"))
    assert pixels.schema.kind == "intensities" and len(pixels.schema.features) == 64
    np.testing.assert_allclose(pixels.input_of(0, digits[0]), digits[0] / 16)


def test_rows_on_another_scale_are_refused(small_stack, digits, rng):
    x = digits[0]
    for wrong in (x / 8 - 1, x / 16 * 1.01, (x - x.mean()) / x.std(), x * 16):
        with pytest.raises(lz.LayerzooError, match="trained on whole numbers from 0 to 16"):
            small_stack.transform(wrong)
    assert len(small_stack.transform(x + rng.normal(0, 4, x.shape))) == len(x)
    raw = rng.normal([40, 5e4, 1], [10, 1e4, 1], (100, 3))
    with pytest.raises(lz.LayerzooError, match="standardised"):
        lz.pretrain("pca:units=2", raw).transform((raw - raw.mean(0)) / raw.std(0))


def test_labels_are_compared_by_what_they_mean(digits):
    x, y = digits[0][:400], digits[1][:400]
    stack = lz.pretrain("pca:units=20", x)
    for trained, given_later in ((y < 5, np.where(y < 5, "TRUE", "false")), (y, y.astype(str))):
        model = lz.finetune(stack, x[:300], trained[:300], epochs=0)
        error = np.mean(model.classify(x[300:]) != trained[300:])
        assert lz.evaluate(model, x[300:], given_later[300:])["error"] == error < 0.5
    with pytest.warns(UserWarning, match="fine-tuned on"):
        lz.evaluate(model, x[:300], y[:300])
    with pytest.raises(lz.LayerzooError, match="None of the labels"):
        lz.evaluate(model, x[300:], ["cat"] * 100)
    with pytest.raises(lz.LayerzooError, match="classes or amounts"):
        lz.finetune(stack, x[:120], np.repeat(np.arange(30), 4))


def test_a_subset_decides_its_own_schema():
    Path("t.csv").write_text("a,w\n" + "1,x\n2,x\n3,y\n4,y\n5,z\n6,z\n")
    few = lz.read("t.csv").subset(np.arange(5))
    assert lz.pretrain("pca:units=2", few).schema["w"].levels == ["x", "y"]


@pytest.mark.slow
@pytest.mark.skipif("LAYERZOO_TEST_REAL" not in os.environ, reason="no folder of real tables")
@pytest.mark.parametrize("name", ["ames", "hotel_rates"])
def test_codes_of_real_tables_are_as_useful_as_their_one_hot_input(name):
    from sklearn.model_selection import train_test_split

    from tests.benchmarks import tables

    one_hot, *codes = tables.scores(name, *train_test_split(tables.real(name), random_state=0))
    assert min(codes) >= one_hot - 0.01


@pytest.mark.slow
@pytest.mark.skipif("LAYERZOO_TEST_REAL" not in os.environ, reason="no folder of real tables")
def test_an_untidied_field_sheet_becomes_a_published_classifier(cli):
    path = Path(os.environ["LAYERZOO_TEST_REAL"], "penguins_raw.csv.gz")
    cli("pretrain", path, "rfn", "--name", "birds", "--label", "Species")
    cli("finetune", "birds", path, "--name", "species")
    table, left_out = pd.read_csv(path), {"Region", "Stage", "Individual ID", "Comments", "Species"}
    assert {c.name for c in lz.zoo.load("species").schema.features} == set(table) - left_out
    (served,) = lz.testing.run_saved_model(lz.zoo.path("species"), table)
    assert (served["label"] == table.Species).mean() > 0.95
