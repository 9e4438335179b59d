"""The GPU benchmark runs at a small size on the CPU, so that it cannot rot."""

import re

import pytest

from tests.benchmarks import gpu


@pytest.mark.slow
def test_every_part_runs_and_prints_its_figures(digits, capsys):
    x = digits[0][:30]
    gpu.speed(x / 16, [("rbm", 8, 10), ("dae", 8, 10), ("rfn", 8, None)], compile_peer=False)
    for name, (spec, _) in gpu.RECIPES.items():
        gpu.recipe(spec, x.reshape(-1, 8, 8) if name == "conv" else x, runs=1)
    gpu.contract(["pca"], rules=["trains"], recipes=())
    printed = re.findall(r"^\| ([\w-]+)[^|]* \| \d", capsys.readouterr().out, re.MULTILINE)
    assert printed == ["rbm", "dae", "rfn", "map", "ddrm-large", "conv", "pca"]
