import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import layerzoo as lz
from tests.helpers import P, python


def test_the_main_job_prints_only_its_result():
    done = python("-m", "layerzoo", "pretrain", "digits", "rfn:units=32", "--name", "first")
    assert (done.stdout, done.stderr) == ("first@1\n", "")
    assert lz.zoo.load("first").transform("digits").shape == (1797, 32)


def test_an_error_is_one_line_with_no_traceback():
    done = python("-m", "layerzoo", "encode", "absent", "digits", "-o", "x.npy", check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("Error: Unknown model 'absent'")


def test_a_table_becomes_a_map_a_classifier_and_predictions(cli):
    wine = load_wine(as_frame=True)
    table = wine.data.assign(
        grower=wine.target.map({0: "north", 1: "south", 2: "=east"}),
        cask=[f"{i:03}" for i in range(178)],
    )
    table.to_csv("wine.csv", sep=";", decimal=",", index=False)
    cli(
        "pretrain",
        "wine.csv",
        "rfn:units=16",
        "--name",
        "wine",
        "--label",
        "grower",
        "--id",
        "cask",
    )
    cli("plot", "wine", "wine.csv", "-o", "map.png")
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    assert cli("evaluate", "wine", "wine.csv").split()[:4] == ["DEPTH", "LAYER", "UNITS", "PROBE"]
    assert (
        cli(
            "finetune",
            "wine",
            "wine.csv",
            "--name",
            "grower",
            "--epochs",
            5,
            "--validation",
            "wine.csv",
        )
        == "grower@1\n"
    )
    assert json.loads(cli("evaluate", "grower", "wine.csv", "--json"))["error"] < 0.05
    assert "95% interval" in cli("evaluate", "grower", "wine.csv")
    table.drop(columns="grower").iloc[:, ::-1].to_csv("new.csv", index=False)
    cli("predict", "grower", "new.csv", "-o", "out.csv")
    out = pd.read_csv("out.csv", dtype={"cask": str})
    assert list(out.columns) == ["cask", "label", "p_=east", "p_north", "p_south"]
    assert (out["cask"][7], out["label"][0], out["label"][177]) == ("007", "north", "'=east")
    assert (
        cli("distill", "wine", "wine.csv", "--name", "small", "--units", 8, "--epochs", 1)
        == "small@1\n"
    )
    assert lz.zoo.load("small").transform("new.csv").shape == (178, 16)


def test_the_zoo_commands(published, cli):
    assert cli("zoo", "alias", "digits@1", "stable") == "digits@1\n"
    assert cli("zoo", "list").splitlines()[1].split()[:8] == [
        "digits@1",
        "stable",
        "encoder",
        "64",
        ">",
        "rfn(48)",
        ">",
        "dae(24)",
    ]
    assert "rfn:units=48" in cli("zoo", "show", "digits@stable")
    assert json.loads(cli("zoo", "show", "digits", "--json"))["aliases"] == ["stable"]
    cli("zoo", "push", "digits", "team")
    cli("zoo", "alias", "digits@stable", "--delete")
    cli("zoo", "remove", "digits@1")
    assert json.loads(cli("zoo", "pull", "digits", "team", "--json")) == {
        "name": "digits",
        "version": 1,
    }
    assert cli("zoo", "verify", "digits") == "digits@1 is whole\n"
    (lz.zoo.path("digits") / "manifest.json").write_text("")
    assert "unreadable" in cli("zoo", "list")
    with pytest.raises(SystemExit):
        cli("zoo", "verify")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pretrain digits rfn --name ../x", "not a model name"),
        ("pretrain absent.csv rfn --name m", "no file 'absent.csv'"),
        ("pretrain late-nan.npy rfn --name m", "NaN in row 4999"),
        ("pretrain digits rfn:learning_rate=1000 --name m", "diverged"),
        ("encode digits late-nan.npy -o kept.npy", "NaN in row 4999"),
        ("encode digits narrow.npy -o kept.npy", "64 columns"),
        ("encode digits digits -o kept.xls", "End its name with"),
        ("encode digits digits -o absent/x.npy", "Cannot write absent/x.npy"),
        ("predict digits digits -o kept.npy", "is an encoder"),
    ],
)
def test_a_failure_publishes_and_replaces_nothing(published, cli, tmp_path, arguments, message):
    np.save("narrow.npy", P)
    np.save("late-nan.npy", np.vstack([np.full((4999, 64), 5.0), np.full(64, np.nan)]))
    Path("kept.npy").write_text("kept")
    before = {path for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(SystemExit, match=message):
        cli(*arguments.split())
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == before
    assert Path("kept.npy").read_text() == "kept"


@pytest.mark.slow
def test_with_no_layer_auto_is_taken_and_fine_tuning_prints_its_scores(capsys):
    from layerzoo.cli import main

    rows = (f"{n % 7},{n % 5 / 2},{'ab'[n % 7 > 3] if n < 50 else ''}\n" for n in range(80))
    Path("t.csv").write_text("u,v,kind\n" + "".join(rows))
    for command in (
        "pretrain t.csv --name s --label kind",
        "finetune s t.csv --name m --class-weight b=2",
    ):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        assert not ended.value.code
    printed = capsys.readouterr()
    assert printed.out == "s@1\nm@1\n"
    assert "auto chose: pca:units=2,whiten=0.5 dae:units=40 dae:units=40" in printed.err
    assert "held-out accuracy of a linear model on the input: " in printed.err


FAULTS = {
    "inspect absent.csv": "no file 'absent.csv'",
    "pretrain absent.csv rfn --name m": "no file 'absent.csv'",
    "pretrain absent.csv digits rfn --name m": "no file 'absent.csv'",
    "pretrain cell.csv --type b=number --name m": "'x' in line 3, column 'b'",
    "pretrain nan.npy --name m": "NaN in row 0",
    "pretrain digits absent@1 rfn --name m": "Unknown model 'absent'",
    "finetune absent digits --name m": "Unknown model 'absent'",
    "finetune digits digits --validation absent.csv --name m": "no file 'absent.csv'",
    "distill digits nan.npy --name m": "NaN in row 0",
    "cluster absent.csv -o c.csv": "no file 'absent.csv'",
    "encode digits absent.csv -o c.csv": "no file 'absent.csv'",
    "predict digits nan.npy -o c.csv": "NaN in row 0",
    "evaluate digits absent.csv": "no file 'absent.csv'",
    "explain digits absent.csv": "no file 'absent.csv'",
    "plot digits absent.csv -o m.png": "no file 'absent.csv'",
    "plot digits digits --clusters absent -o m.png": "Unknown model 'absent'",
    "anomalies digits nan.npy": "NaN in row 0",
    "impute digits absent.csv -o c.csv": "no file 'absent.csv'",
    "compare digits absent digits": "Unknown model 'absent'",
    "serve absent": "Unknown model 'absent'",
}


def test_faults_are_reported_before_keras_is_imported(published):
    Path("cell.csv").write_text("a,b\n1,2\n3,x\n")
    np.save("nan.npy", np.full((2, 64), np.nan))
    script = f"""
import sys
from layerzoo.cli import main
for command in {list(FAULTS)}:
    try:
        main(command.split())
    except SystemExit as ended:
        print(ended.code, "keras" in sys.modules)
"""
    for line, message in zip(
        python("-c", script).stdout.splitlines(), FAULTS.values(), strict=True
    ):
        assert message in line and line.endswith("False"), line


def test_the_version(cli):
    assert cli("--version") == f"layerzoo {lz.__version__}\n"


def test_training_ends_with_its_time_and_loss(capsys, monkeypatch):
    from layerzoo.cli import main

    np.save("p.npy", P)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with pytest.raises(SystemExit):
        main(["pretrain", "p.npy", "rfn:units=4,epochs=3", "--name", "m"])
    loss = lz.zoo.show("m")["provenance"]["runs"][0]["curves"]["loss"][2]
    assert capsys.readouterr().err.endswith(f" s. The last loss was {loss:.4g}.\n")
    assert lz.zoo.list("m")[0]["score"] == loss
