import re

import numpy as np
import pandas as pd
import pytest

import layerzoo as lz
from tests.helpers import P


def test_models_are_compared_on_the_rows_and_split_of_evaluate(published, digits, cli):
    x, y = (part[:200] for part in digits)
    np.savez("some.npz", x=x, y=y)
    tuned = lz.finetune("digits", digits[0][200:400], digits[1][200:400], epochs=0)
    given, stack, classifier = lz.compare(["digits", tuned], x, y)["models"]
    bottom, _, top = lz.evaluate("digits", x, y)["depths"]
    for entry, alone in ((given, bottom), (stack, top)):
        assert {
            k: v for k, v in alone.items() if k not in ("depth", "layer")
        }.items() < entry.items()
    tested = np.random.default_rng(0).permutation(200)[:50]
    assert classifier["own_score"] == pytest.approx(np.mean(tuned.classify(x[tested]) == y[tested]))

    lines = [line.split() for line in cli("compare", "digits", "some.npz").splitlines()]
    assert [line[:2] for line in lines] == [["MODEL", "UNITS"], ["input", "64"], ["digits@1", "24"]]
    assert lines[2][2] == f"{top['linear_probe']:.3f}"
    with pytest.raises(lz.LayerzooError, match="For digits@1: The model takes rows of 64"):
        lz.compare(["digits"], P)


def test_a_model_that_took_the_label_as_a_feature_is_not_compared(rng):
    table = pd.DataFrame({"u": rng.normal(size=30), "y": ["a", "b"] * 15})
    fair, peeking = lz.pretrain("pca", table, label="y"), lz.pretrain("pca", table)
    with pytest.raises(lz.LayerzooError, match=r"For 1: .*would see the answer"):
        lz.compare([peeking, fair], table)


def test_curves_are_those_of_training(small_stack, deep_map):
    figure = lz.plot(small_stack, out="curves.png", kind="curves")
    for axes, run in zip(figure.axes, small_stack.provenance.runs, strict=True):
        (line,) = axes.lines
        assert list(line.get_ydata()) == run.curves["loss"]
        assert axes.get_title().startswith(run.title)
    with pytest.raises(lz.LayerzooError, match="no curves"):
        lz.plot(deep_map, kind="curves")


def test_the_summary_has_names_and_shapes(small_stack):
    lines = []
    small_stack.summary(print_fn=lambda text, **_: lines.append(text))
    assert re.search(r"1_rfn .*\(None, 48\).*2_dae .*\(None, 24\)", "".join(lines), re.DOTALL)


NOTEBOOK = """
import layerzoo as lz, keras, pandas as pd
table = pd.DataFrame({"<b>u": range(0, 120, 3), "v": [0.5, 2, 3, 1] * 10, "y": ["a", "b"] * 20})
stack = lz.pretrain("rfn:units=4,epochs=3", table, label="y", types={"<b>u": "number"})
display(stack, stack.schema, lz.evaluate(stack, table))
"""


@pytest.mark.slow
def test_a_notebook_shows_progress_and_tables_and_no_notices(tmp_path, monkeypatch):
    from jupyter_client import KernelManager

    for variable in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path / "jupyter"))
    manager, messages = KernelManager(), []
    with (tmp_path / "stderr").open("w") as stderr:
        manager.start_kernel(stderr=stderr)
    try:
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(120)
        reply = client.execute_interactive(NOTEBOOK, output_hook=messages.append, timeout=300)
        client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    assert not [message["content"] for message in messages if message["msg_type"] == "stream"]
    assert "absl" not in (tmp_path / "stderr").read_text()
    *_, bar, stack, schema, scores = (
        message["content"]["data"]["text/html"]
        for message in messages
        if message["msg_type"].endswith("display_data")
    )
    assert "<progress" in bar and "layer 1 (rfn)  100%  epoch 3/3" in bar
    assert "1. rfn</td>" in stack and "&lt;b&gt;u</td>" in schema and "PROBE</th>" in scores
