"""Push and pull, against servers that the tests start on loopback."""

import functools
import http.server
import os
import threading
import time
import urllib.parse

import fsspec
import numpy as np
import pytest

import layerzoo as lz
from layerzoo.zoo import remote
from layerzoo.zoo.store import Store
from tests.helpers import P, forge, free_port


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, also as a proxy. The first part of a path can ask for a fault."""

    def do_GET(self):
        address = urllib.parse.urlsplit(self.path)
        _, self.fault, rest = address.path.split("/", 2)
        self.path = rest if self.fault in ("private", "slow") else address.path
        if self.fault.isdigit():
            self.send_error(int(self.fault))
        elif self.fault == "private" and address.query != "token=s3cret":
            self.send_error(403)
        elif self.fault == "silent":
            self.rfile.read()
        else:
            super().do_GET()

    def copyfile(self, source, target):
        for _ in range(12 if self.fault == "slow" and self.path.endswith(".npz") else 0):
            target.write(source.read(1))
            time.sleep(0.1)
        super().copyfile(source, target)


@pytest.fixture
def web(tmp_path, monkeypatch):
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    (folder := tmp_path / "team").mkdir()
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def bucket(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    s3fs.S3FileSystem(skip_instance_cache=True).mkdir("team")
    yield "s3://team/zoo[1]"
    server.stop()


@pytest.fixture
def move_to_another_machine(monkeypatch, tmp_path):
    return lambda: monkeypatch.setenv("LAYERZOO_HOME", str(tmp_path / "other"))


@pytest.mark.parametrize("kind", ["folder", "web", "bucket"])
def test_a_pushed_model_is_pulled_whole(
    published, small_stack, digits, request, move_to_another_machine, kind
):
    source = "team" if kind == "folder" else request.getfixturevalue(kind)
    target = source if kind == "bucket" else "team"
    lz.zoo.alias("digits", "stable")
    assert lz.zoo.push("digits", target) == lz.zoo.push("digits", target) == ("digits", 1)
    move_to_another_machine()
    assert (
        lz.zoo.pull("digits@stable", source)
        == lz.zoo.pull("digits", source)
        == lz.zoo.verify("digits@stable")
    )
    np.testing.assert_array_equal(
        lz.zoo.load("digits").transform(digits[0]), small_stack.transform(digits[0])
    )
    with pytest.raises(lz.LayerzooError, match="no model 'absent'"):
        lz.zoo.pull("absent", source)

    lz.zoo.publish(lz.pretrain("pca", P), "mine")
    for clash in (
        lambda: lz.zoo.push("mine", target, name="digits"),
        lambda: lz.zoo.pull("digits", source, name="mine"),
    ):
        with pytest.raises(lz.LayerzooError, match="different model"):
            clash()


@pytest.mark.parametrize("team", ["team[1]", "memory://team[1]"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("weights.npz", b""),
        ("variables/variables.index", None),
        ("manifest.json", b"{}"),
        ("manifest.json", None),
        ("stray", b""),
    ],
)
def test_pull_and_push_repair_a_damaged_copy(published, home, tmp_path, team, name, content):
    def damage(zoo):
        files, path = fsspec.core.url_to_fs(f"{zoo}/digits/1/{name}")
        files.rm_file(path) if content is None else files.pipe_file(path, content)

    team = f"{team}/{tmp_path.name}"
    lz.zoo.push("digits", team)
    damage(team)
    lz.zoo.push("digits", team)
    damage(home)
    with pytest.raises(lz.LayerzooError, match="damaged"):
        lz.zoo.verify("digits")
    assert lz.zoo.pull("digits", team) == lz.zoo.verify("digits") == ("digits", 1)
    assert [path.name for path in (home / "digits").iterdir() if path.is_dir()] == ["1"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/401", "401 Unauthorized"),
        ("/403", "403 Forbidden"),
        ("/503", "503 Service Unavailable"),
        ("/404", "no model"),
        ("/silent", "timed out"),
        (":no-port", "Invalid URL"),
        (None, "Cannot connect"),
    ],
)
def test_a_failure_is_named_and_shows_no_secret(web, monkeypatch, path, cause):
    monkeypatch.setattr(remote, "_MOST_SILENT_SECONDS", 0.2 if path == "/silent" else 60)
    address = web + path if path else f"http://127.0.0.1:{free_port()}"
    with pytest.raises(lz.LayerzooError, match=cause) as raised:
        lz.zoo.pull("digits", address.replace("//", "//me:s3cret@") + "?token=s3cret")
    assert address in str(raised.value)
    assert "s3cret" not in str(raised.value)
    assert raised.value.__cause__ is raised.value.__context__ is None


@pytest.mark.parametrize("way", ["query", "proxy", "slow line"])
def test_a_pull_gets_through(published, web, move_to_another_machine, monkeypatch, way):
    lz.zoo.push("digits", "team")
    move_to_another_machine()
    if way == "proxy":
        monkeypatch.setenv("http_proxy", web)
    monkeypatch.setattr(remote, "_MOST_SILENT_SECONDS", 1 if way == "slow line" else 60)
    address = {
        "query": f"{web}/private?token=s3cret",
        "proxy": f"http://127.0.0.1:{free_port()}",
        "slow line": f"{web}/slow",
    }[way]
    assert lz.zoo.pull("digits", address) == lz.zoo.verify("digits")


def test_a_web_server_is_read_only(published, web):
    with pytest.raises(lz.LayerzooError, match="read-only"):
        lz.zoo.push("digits", web)


def test_training_rows_are_pushed_only_when_asked_for(tmp_path):
    lz.zoo.publish(lz.pretrain(["drm:experts=2", "pca:units=2"], P), "map")
    with pytest.raises(lz.LayerzooError, match=r"training rows.*distill"):
        lz.zoo.push("map", "team")
    assert not (tmp_path / "team").exists()
    lz.zoo.push("map", "team", share_training_rows=True)
    assert Store(tmp_path / "team").versions("map") == [1]


def link(path):
    path.rename(real := path.parent.parent.parent / "elsewhere")
    path.symlink_to(real)


def listing(name):
    return lambda version: forge(
        version,
        lambda m: m["files"].update({name.format(version.parents[2]): m["files"]["README.md"]}),
    )


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (listing("../../../escaped"), "no plain path"),
        (listing("{}/escaped"), "no plain path"),
        (listing("variables/../../../../escaped"), "no plain path"),
        (listing("..\\escaped"), "no plain path"),
        (lambda version: link(version / "weights.npz"), r"weights\.npz is a link"),
        (lambda version: link(version / "variables"), "is a link"),
        (
            lambda version: (version / "saved_model.pb").write_bytes(b"x" * 10**6),
            r"saved_model\.pb has",
        ),
        (lambda version: (version / "README.md").unlink(), r"README\.md is missing"),
        (
            lambda version: (version.parent / "index.json").write_text('{"aliases": {"../x": 1}}'),
            "invalid alias",
        ),
    ],
)
def test_a_bad_remote_writes_nothing(published, move_to_another_machine, tmp_path, harm, message):
    lz.zoo.push("digits", "team")
    harm(tmp_path / "team/digits/1")
    move_to_another_machine()
    with pytest.raises(lz.LayerzooError, match=message):
        lz.zoo.pull("digits", "team")
    assert not Store(tmp_path / "other").versions("digits")
    assert not list(tmp_path.rglob("*escaped"))


def test_a_teams_zoo_is_listed_like_ones_own(published, web, cli):
    lz.zoo.alias("digits@1", "stable")
    lz.zoo.push("digits", "team/models")
    lz.zoo.push("lz-mnist-classifier@1", "team/models", name="reader")
    own = cli("zoo", "list", "digits").splitlines()[1].split()
    for url in ("team/models", web := f"{web}/models"):
        _, digits, reader = cli("zoo", "list", url).splitlines()
        assert digits.split() == own
        assert reader.endswith("0.0144 error on the test rows")
    assert [version["name"] for version in lz.zoo.list("reader", web)] == ["reader"]
    with pytest.raises(lz.LayerzooError, match="has no model 'absent'"):
        lz.zoo.list("absent", web)
    with pytest.raises(lz.LayerzooError, match="Cannot use the zoo at absent"):
        lz.zoo.list(url="absent")
