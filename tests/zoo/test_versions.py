import errno
import json
import multiprocessing.pool
import os
import shutil
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerzoo as lz
from layerzoo import serving
from layerzoo.migrations import FORMAT
from layerzoo.testing import run_saved_model
from layerzoo.zoo import manifest as manifests
from layerzoo.zoo.store import Store
from tests.helpers import ROOT, P, forge, python


@pytest.fixture
def version(published, home):
    return home / "digits" / "1"


def republish(store, source, name):
    """All of publishing but the export."""
    with store.draft() as draft:
        shutil.copytree(source, draft, dirs_exist_ok=True)
        return store.commit(draft, name)


def test_a_version_is_described_by_its_manifest_and_card(small_stack, digits, home, tmp_path):
    np.save(tmp_path / "my `rows`.npy", digits[0])
    stack = lz.pretrain("rfn:units=4", tmp_path / "my `rows`.npy", seed=3)
    assert (
        str(lz.zoo.publish(stack, "m", metrics={"probe": 0.5}, notes={"licence": "a\n# b"}))
        == "m@1"
    )
    shown = lz.zoo.show("m")
    assert (shown["format"], shown["provenance"]["seed"], shown["provenance"]["metrics"]) == (
        FORMAT,
        3,
        {"probe": 0.5},
    )
    assert len(shown["provenance"]["runs"][0]["curves"]["loss"]) == 30
    assert shown["provenance"]["fingerprint"] == small_stack.provenance.fingerprint
    assert {"layerzoo", "keras", "tensorflow"} <= shown["libraries"].keys()
    card = (home / "m/1/README.md").read_text()
    assert all(text in card for text in ("rfn:units=4,", "`` my `rows`.npy ``", "`a\\n# b`"))
    for path in filter(Path.is_file, (home / "m").rglob("*")):
        assert not any(
            str(place).encode() in path.read_bytes() for place in (tmp_path, ROOT, sys.prefix)
        )
    lz.zoo.publish(lz.finetune(lz.zoo.load("m"), "digits", epochs=0), "tuned")
    assert lz.zoo.show("tuned")["provenance"]["parent"] == "m@1"


def test_aliases_and_numbers_that_are_never_reused(version, home):
    assert republish(Store(home), version, "digits").version == 2
    lz.zoo.alias("digits@1", "stable")
    assert (lz.zoo.load("digits@stable").origin, lz.zoo.load("digits").origin) == (
        "digits@1",
        "digits@2",
    )
    with pytest.raises(lz.LayerzooError, match="alias stable"):
        lz.zoo.remove("digits@1")
    with pytest.raises(lz.LayerzooError, match="Say which version"):
        lz.zoo.remove("digits")
    lz.zoo.remove("digits@2")
    assert republish(Store(home), version, "digits").version == 3
    assert [(v["version"], v["aliases"]) for v in lz.zoo.list("digits")] == [
        (1, ["stable"]),
        (3, []),
    ]


@given(
    st.lists(
        st.tuples(st.sampled_from(["publish", "remove", "alias", "unalias"]), st.integers(1, 4)),
        max_size=10,
    )
)
def test_any_history_matches_a_plain_model_of_it(tmp_path_factory, monkeypatch, history):
    store, source = Store(tmp_path_factory.mktemp("zoo")), tmp_path_factory.mktemp("version")
    monkeypatch.setenv("LAYERZOO_HOME", str(store.root))
    (source / "manifest.json").write_text("{}")
    issued, present, aliased = 0, set(), None
    for action, number in history:
        if action == "publish":
            issued += 1
            assert republish(store, source, "m").version == issued
            present.add(issued)
            continue
        call, allowed = {
            "remove": (lambda n=number: lz.zoo.remove(f"m@{n}"), number in present - {aliased}),
            "alias": (lambda n=number: lz.zoo.alias(f"m@{n}", "a"), number in present),
            "unalias": (lambda: lz.zoo.unalias("m@a"), aliased),
        }[action]
        if not allowed:
            with pytest.raises(lz.LayerzooError):
                call()
            continue
        call()
        present -= {number} if action == "remove" else set()
        aliased = {"alias": number, "unalias": None}.get(action, aliased)
    assert (set(store.versions("m")), store.index("m").aliases.get("a")) == (present, aliased)


@pytest.mark.parametrize("name", ["../x", "/x", "a/b", "", ".", "..", "a@1", "a\n", "x" * 101])
def test_a_name_cannot_leave_the_zoo(small_stack, name, tmp_path):
    with pytest.raises(lz.LayerzooError, match="not a model name"):
        lz.zoo.publish(small_stack, name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("ref", "hint"),
    [("digit", "'digits'"), ("digits@2", "Choose from: 1"), ("digits@../1", "Unknown version")],
)
def test_an_unknown_model_gets_a_hint(published, ref, hint):
    with pytest.raises(lz.LayerzooError, match=hint):
        lz.zoo.load(ref)


WRITER = """
import shutil, sys
from layerzoo.zoo.store import home
for _ in range(int(sys.argv[2])):
    with home().draft() as draft:
        shutil.copytree(sys.argv[1], draft, dirs_exist_ok=True)
        print(home().commit(draft, "busy").version)
"""


def test_eight_processes_get_distinct_whole_versions(version, home):
    with multiprocessing.pool.ThreadPool(8) as pool:
        jobs = pool.map_async(
            lambda count: python("-c", WRITER, version, count).stdout.split(), [13] * 4 + [12] * 4
        )
        seen = set()
        while not jobs.ready():
            seen |= {
                lz.zoo.verify(f"busy@{n}").version for n in set(Store(home).versions("busy")) - seen
            }
            jobs.wait(0.01)
        assert sorted(int(number) for numbers in jobs.get() for number in numbers) == list(
            range(1, 101)
        )
    assert all(lz.zoo.verify(f"busy@{number}") for number in range(1, 101))
    assert len(seen) > 1


# Kills itself at its nth use of the zoo's files, for n = 1, 2, ... until a run gets through.
KILLED = """
import itertools, os, shutil, sys
import filelock, layerzoo as lz
from layerzoo.zoo import remote
from layerzoo.zoo.store import home
def publish():
    with home().draft() as draft:
        shutil.copytree(sys.argv[1] + "/digits/1", draft, dirs_exist_ok=True)
        home().commit(draft, "digits")
job = publish if sys.argv[2] == "publish" else lambda: remote.pull("digits", sys.argv[1])
for fatal in itertools.count(1):
    if not (child := os.fork()):
        uses = itertools.count(1)
        sys.addaudithook(lambda _, on: "other" in str(on) and next(uses) == fatal and os._exit(9))
        job()
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    for number in home().versions("digits"):
        lz.zoo.verify(f"digits@{number}")
        if status:
            shutil.rmtree(home().root / "digits" / str(number))
    if not status:
        sys.exit(print(fatal))
"""


@pytest.mark.parametrize("job", ["publish", "pull"])
def test_a_kill_at_any_step_leaves_no_partial_version(published, home, tmp_path, job):
    steps = int(python("-c", KILLED, home, job, LAYERZOO_HOME=str(tmp_path / "other")).stdout)
    assert steps > 30
    assert len(Store(tmp_path / "other").versions("digits")) == 1
    assert not any(path.is_dir() for path in (tmp_path / "other/.drafts").iterdir())


@pytest.mark.parametrize(
    "step", ["layerzoo.zoo.publishing.export", "numpy.savez", "os.fsync", "pathlib.Path.rename"]
)
def test_a_full_disk_leaves_nothing_and_the_next_publish_works(home, monkeypatch, step):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stack = lz.pretrain("pca", P)
    with monkeypatch.context() as patch, pytest.raises(lz.LayerzooError, match="No space left"):
        patch.setattr(step, full)
        lz.zoo.publish(stack, "m")
    assert not Store(home).versions("m")
    assert not any(path.is_dir() for path in (home / ".drafts").iterdir())
    assert lz.zoo.verify(lz.zoo.publish(stack, "m"))


def test_a_version_can_be_removed_from_a_full_disk(version, home, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def mkdir(path, *_):
        raise FileExistsError(path) if os.access(path, os.F_OK) else full()

    with monkeypatch.context() as patch:
        patch.setattr("os.mkdir", mkdir)
        patch.setattr("pathlib.Path.write_bytes", full)
        lz.zoo.remove("digits@1")
    assert not list(home.rglob("*.npz"))
    assert Store(home).index("digits").issued.keys() == {1}


@pytest.mark.parametrize("part", ["", "index.json", "1/manifest.json", None])
def test_a_bad_model_hides_no_other(version, home, monkeypatch, cli, capsys, part):
    def denying(function):
        def call(path, *arguments, **options):
            if path == home / "bad" / part:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
            return function(path, *arguments, **options)

        return call

    republish(Store(home), version, "bad")
    if part is None:
        (home / "bad/index.json").write_text("")
    else:  # The modes of files would not stop root.
        monkeypatch.setattr(os, "scandir", denying(os.scandir))
        monkeypatch.setattr(Path, "open", denying(Path.open))
    bad, good = lz.zoo.list()[:2]
    assert str(home / "bad" / (part or "")) in bad["error"]
    assert good["layers"] == ["rfn", "dae"]
    assert "unreadable" in cli("zoo", "list").splitlines()[1]
    with pytest.raises(SystemExit):
        cli("zoo", "verify")
    said = capsys.readouterr()
    assert (said.err, said.out.splitlines()[0]) == (f"Error: {bad['error']}\n", "digits@1 is whole")


@pytest.mark.parametrize("folder", ["run[1]", "a\\b"])
def test_a_zoo_that_tensorflow_cannot_load_from(published, home, small_stack, monkeypatch, folder):
    monkeypatch.setenv("LAYERZOO_HOME", str(home.rename(home.with_name(folder))))
    for refused in (lambda: lz.zoo.publish(small_stack, "m"), lambda: serving.select(["digits"])):
        with pytest.raises(lz.LayerzooError, match="TensorFlow cannot load"):
            refused()
    assert lz.zoo.load("digits").origin == str(lz.zoo.remove("digits@1"))


def test_stars_and_question_marks_in_a_path_are_harmless(small_stack, digits, monkeypatch):
    monkeypatch.setenv("LAYERZOO_HOME", "any*one?]")
    folder = lz.zoo.path(lz.zoo.publish(small_stack, "m"))
    (outputs,) = run_saved_model(folder, digits[0][:2])
    np.testing.assert_allclose(outputs["features"], small_stack.transform(digits[0][:2]), atol=1e-4)


def test_locks_follow_the_umask_so_that_teammates_can_take_them(version, tmp_path):
    before = os.umask(0o002)
    try:
        with (team := Store(tmp_path / "team"))._locked("m"):
            assert (team.root / "m/.lock").stat().st_mode & 0o777 == 0o664
    finally:
        os.umask(before)


def test_damage_to_any_file_is_named(version):
    for path in [path for path in version.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        middle = len(whole) // 2
        read_by_load = path.name in ("manifest.json", "manifest.sha256", "weights.npz")
        for content in (
            whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :],
            whole[:middle],
            None,
        ):
            path.unlink() if content is None else path.write_bytes(content)
            for check in (lz.zoo.verify, lz.zoo.load)[: 1 + read_by_load]:
                with pytest.raises(lz.LayerzooError, match=path.name):
                    check("digits")
        path.write_bytes(whole)
    (version / "assets/extra").write_text("")
    with pytest.raises(lz.LayerzooError, match="assets/extra is not in the manifest"):
        lz.zoo.verify("digits")


def first_stage(manifest):
    return manifest["architecture"]["stages"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format=FORMAT + 1, architecture=None), "Upgrade layerzoo"),
        (
            lambda m: first_stage(m).update(
                layer="planted.Layer", class_name="planted.Layer", package=None
            ),
            "defined in a script",
        ),
        (
            lambda m: first_stage(m).update(layer="planted", package="layerzoo-planted"),
            "'layerzoo-planted', which you need to install",
        ),
        (
            lambda m: first_stage(m)["config"].update(
                dtype={"module": "planted", "class_name": "x"}
            ),
            "not valid",
        ),
        (lambda m: first_stage(m)["config"].update(dtype="float16"), "Unknown RFN option 'dtype'"),
        (lambda m: first_stage(m)["config"].update(units=3), "does not fit"),
    ],
)
def test_a_strangers_manifest_imports_nothing(version, monkeypatch, tmp_path, change, message):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    forge(version, change)
    with pytest.raises(lz.LayerzooError, match=message):
        lz.zoo.load("digits")
    assert "planted" not in sys.modules


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_pickled_weights_are_not_unpickled(version):
    np.savez(version / "weights.npz", a=np.array([Touch()]))
    record = msgspec.to_builtins(manifests.file_records(version)["weights.npz"])
    forge(version, lambda manifest: manifest["files"].update({"weights.npz": record}))
    with pytest.raises(lz.LayerzooError, match="more than plain arrays"):
        lz.zoo.load("digits")
    assert not Path("ran").exists()


def test_looking_at_the_zoo_imports_no_backend(published):
    script = (
        "import sys; from layerzoo.cli import app;"
        "app(['zoo', 'list', '--json'], standalone_mode=False);"
        "assert not {'tensorflow', 'keras', 'numpy'} & set(sys.modules)"
    )
    assert json.loads(python("-c", script).stdout)[0]["layers"] == ["rfn", "dae"]
