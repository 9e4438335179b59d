"""The manual's `python`, `sh` and `shell-session` blocks run, and its links and names exist."""

import doctest
import functools
import importlib
import re
import shlex

import pytest

import layerzoo as lz
from layerzoo.layers import registry
from tests import reference
from tests.helpers import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.slow
def test_a_page(name, cli, request):
    request.addfinalizer(registry.plugins.cache_clear)
    text, names = PAGES[name].read_text(), {"__name__": "manual"}
    for language, code in re.findall(r"```(python|sh|shell-session)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "layerzoo"
            cli(*arguments)
        for turn in code.split("$ layerzoo ")[1:] if language == "shell-session" else ():
            command, *shown = turn.splitlines()
            # A page also shows what goes to standard error, such as scores that vary by machine.
            printed = cli(*shlex.split(command)).splitlines()
            assert printed == shown[len(shown) - len(printed) :]
    for target in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]+)', text):
        assert (PAGES[name].parent / target).exists(), target
    for dotted in re.findall(r"`lz\.([\w.]+)", text):
        assert functools.reduce(getattr, dotted.split("."), lz)


def test_the_reference_is_current():
    written = reference.PAGE.read_text(encoding="utf-8")
    assert written == reference.page(), "Run: python -m tests.reference"


def test_the_examples_in_docstrings():
    sources = [path for path in (ROOT / "layerzoo").rglob("*.py") if ">>> " in path.read_text()]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert names
    assert all(result.attempted and not result.failed for result in results)
