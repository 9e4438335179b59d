"""Makes docs/reference.md from the code: `python -m tests.reference`."""

import importlib
import inspect
import re
import textwrap
from collections import Counter
from typing import Annotated, Literal, get_args, get_origin

import typer

import layerzoo as lz
from layerzoo.cli import app
from layerzoo.data import Dataset
from layerzoo.layers.registry import plugins
from tests.helpers import ROOT

PAGE = ROOT / "docs" / "reference.md"

OPENING = """# Reference

Every command, layer and public name, with its options and their defaults. `python -m
tests.reference` makes this page from the code, so change the docstrings and not the page.

[Commands](#commands) · [Layers and recipes](#layers-and-recipes) · [Python](#python)

Wherever data is expected, any [source](data.md) serves. It has one example in each row, and so do
the results: codes have the shape `(rows, units)`. A default of `None` is chosen to suit the data,
or leaves the option off. Bad input raises `lz.LayerzooError`, or ends a command with one line and
status 1.
"""

# The names for users come first, in this order. All others are for the authors of layers.
FIRST = "read pretrain pretrain_transform Stack finetune FineTuned cluster"
FIRST += " evaluate compare explain plot"
FOR_AUTHORS = "Hints InvertedLists LayerBase PretrainableLayer Profile SparseBatch SparseCodes "
FOR_AUTHORS += "Tensor TrainingData hookimpl register to_csr ops options testing"
# Methods that the core calls on its own classes. A new one is listed until it is named here.
INTERNAL = """
    above as_taken assemble assign below call cells_from check_decodes
    codes_by_depth decode encode from_cells prepare read_out records restore rows_of scaled serve
    learnt positions rowwise working_bytes
    cells_of learn_usual_rows load_own_variables oddness save_own_variables
"""
# These are objects of other libraries, whose own docstrings would mislead.
BORROWED = {
    "lz.Tensor": "The annotation for a tensor of whichever backend Keras runs on.",
    "lz.hookimpl": "The decorator of a plugin's hooks, `layerzoo_layers` and `layerzoo_recipes`.",
}
# An option that this many commands share is described once.
SHARED = 3


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ((" ".join(cell.split()).replace("|", r"\|") for cell in line) for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells) if rows else ""


def parsed(documented):
    """A docstring's prose, and the entries of its sections by name. Examples are left out."""
    text = inspect.cleandoc(documented.__doc__ or "").partition(">>> ")[0] + "\n"
    section = re.compile(r"^(Args|Attributes|Raises|Returns):\n((?:    .*\n)+)", re.MULTILINE)
    sections = {title: textwrap.dedent(body) for title, body in section.findall(text)}
    entries = {
        title: dict(re.findall(r"^(\w+): (.*(?:\n    .*)*)", body, re.MULTILINE))
        for title, body in sections.items()
    }
    notes = [
        f"**{t}:** {' '.join(sections[t].split())}" for t in ("Returns", "Raises") if t in entries
    ]
    return "\n\n".join([section.sub("", text).strip(), *notes]).strip(), entries


def commands_in(group, path="layerzoo"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_in(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def described(parameter):
    """A command's argument or option, as its name, its default and its meaning."""
    if parameter.param_type_name == "argument":
        name = parameter.name.upper() + ("..." if parameter.nargs < 0 else "")
    else:
        name = ", ".join([*parameter.opts, *parameter.secondary_opts])
        name += f" {parameter.metavar}" if parameter.metavar else ""
    is_unset = parameter.default is None or parameter.default is False
    default = "required" if parameter.required else "" if is_unset else f"`{parameter.default}`"
    return f"`{name}`", default, parameter.help or ""


def commands():
    root, headings = typer.main.get_command(app), ("Argument", "Default", "Meaning")
    found = dict(commands_in(root))
    uses = Counter(described(p) for command in found.values() for p in command.params)
    shared = [row for row, count in uses.items() if count >= SHARED and row[0].startswith("`-")]
    yield "## Commands\n"
    yield "`layerzoo COMMAND --help` prints the same. Several commands share these options:\n"
    yield table(headings, shared)
    for path, command in found.items():
        rows = [described(parameter) for parameter in command.params]
        arguments = [
            name.strip("`") if default == "required" else f"[{name.strip('`')}]"
            for name, default, _ in rows
            if not name.startswith("`-")
        ]
        yield f"### `{' '.join([path, *arguments])}`\n"
        yield inspect.cleandoc(command.help) + "\n"
        yield table(headings, [row for row in rows if row not in shared])
        if others := [row[0].split()[0].strip("`") for row in rows if row in shared]:
            yield f"It also takes {', '.join(f'`{name}`' for name in others)}.\n"


def values_of(annotation):
    """What an option's annotation allows, in words."""
    parts = get_args(annotation)
    if get_origin(annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in parts)
    if get_origin(annotation) is Annotated:
        signs = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
        bounds = ((sign, getattr(parts[1], key)) for key, sign in signs.items())
        limits = " and ".join(f"{sign} {bound:,}" for sign, bound in bounds if bound is not None)
        return f"{values_of(parts[0])} {limits}"
    if parts:
        return " or ".join(values_of(part) for part in parts if part is not type(None))
    return annotation.__name__


def layers():
    yield "## Layers and recipes\n"
    yield "Write one as `NAME:OPTION=VALUE,...`. [Layers](layers.md) has the mathematics.\n"
    bundled = (entry for entry in plugins().entries if entry.package == "layerzoo")
    for entry in sorted(bundled, key=lambda entry: (entry.is_recipe, entry.name)):
        meanings = {}
        for source in [entry.make] if entry.is_recipe else reversed(entry.make.__mro__):
            if is_ours(source):
                meanings |= parsed(source)[1].get("Args", {})
        yield f"### `{entry.name}`{', a recipe' * entry.is_recipe}\n"
        yield parsed(entry.make)[0] + "\n"
        rows = [
            (f"`{name}`", f"`{default!r}`", values_of(annotation), meanings.get(name, ""))
            for name, (default, annotation) in entry.options.items()
        ]
        yield table(("Option", "Default", "Values", "Meaning"), rows)
        if not entry.is_recipe:
            inherited = [
                *dir(lz.LayerBase),
                "rng",
                "pretrain_start",
                "pretrain_step",
                "pretrain_end",
            ]
            yield table(("Member of the layer", "Meaning"), members_of(entry.make, inherited))


def call_of(name, function):
    """How to call it, without the annotations, whose printed form changes with Python."""
    given = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def members_of(owner, hidden=()):
    """The documented attributes and methods that layerzoo, and not a library, gave a class."""
    rows = {}
    for kind in filter(is_ours, [owner] if owner is lz.LayerBase else owner.__mro__):
        for name, meaning in parsed(kind)[1].get("Attributes", {}).items():
            default = vars(kind).get(name)
            is_plain = isinstance(default, bool | int | float | str)
            rows.setdefault(name, (f"`{name}{f' = {default!r}' * is_plain}`", meaning))
        for name, member in vars(kind).items():
            getter = getattr(member, "fget", None) or getattr(member, "func", None)
            function = getter or getattr(owner, name, None)
            if inspect.isroutine(function) and is_ours(function) and function.__doc__:
                rows.setdefault(name, member_row(name, function, is_called=not getter))
    return [row for name, row in rows.items() if name[0] != "_" and name not in hidden]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("layerzoo")


def member_row(name, function, is_called):
    prose, sections = parsed(function)
    arguments = (f"`{key}`: {text}" for key, text in sections.get("Args", {}).items())
    return f"`{call_of(name, function) if is_called else name}`", " ".join([prose, *arguments])


def entry_of(name, value, is_made_by_users=True):
    if inspect.ismodule(value):
        yield f"### `{name}`\n\n{parsed(value)[0]}\n"
        own = [k for k, v in vars(value).items() if inspect.getmodule(v) is value and k[0] != "_"]
        parts = {part: getattr(value, part) for part in getattr(value, "__all__", own)}
        types = [(f"`{k}`", values_of(v)) for k, v in parts.items() if get_origin(v) is Annotated]
        routines = [member_row(k, v, True) for k, v in parts.items() if inspect.isroutine(v)]
        yield table(("Name", "Meaning"), types + routines)
        for part, kind in parts.items():
            if inspect.isclass(kind):
                yield from entry_of(f"{name}.{part}", kind)
        return
    if name in BORROWED:
        yield f"### `{name}`\n\n{BORROWED[name]}\n"
        return
    prose, sections = parsed(value)
    yield f"### `{name}`\n"
    if inspect.isroutine(value) or "Args" in sections or (is_made_by_users and name[:3] != "lz."):
        call = textwrap.fill(call_of(name, value), 100, subsequent_indent="    ")
        yield f"```text\n{call}\n```\n"  # As Python, ruff would format it anew.
    yield prose + "\n"
    yield table(
        ("Argument", "Meaning"), [(f"`{k}`", v) for k, v in sections.get("Args", {}).items()]
    )
    if inspect.isclass(value):
        hidden = INTERNAL.split() if issubclass(value, lz.Stack | lz.FineTuned) else ()
        yield table(("Member", "Meaning"), members_of(value, hidden))


def python():
    known = [*FIRST.split(), *FOR_AUTHORS.split()]
    yield "## Python\n"
    yield "After `import layerzoo as lz`. A model's name in the zoo serves as the model.\n"
    for name in [*FIRST.split(), *sorted(set(lz.__all__) - set(known))]:
        yield from entry_of(f"lz.{name}", getattr(lz, name))
    yield from entry_of("layerzoo.data.Dataset", Dataset, is_made_by_users=False)
    for module in ("layerzoo.sklearn", "layerzoo.serving"):
        yield from entry_of(module, importlib.import_module(module))
    yield "## Python, for the authors of layers\n"
    for name in FOR_AUTHORS.split():
        yield from entry_of(f"lz.{name}", getattr(lz, name))


def page():
    return "\n".join(filter(str.strip, [OPENING, *commands(), *layers(), *python()]))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
