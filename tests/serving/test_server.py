import csv
import itertools
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import platformdirs
import pytest
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import layerzoo as lz
from layerzoo import serving
from tests.helpers import free_port
from tests.serving.helpers import server_of

# Stands in for Docker, to test waiting and stopping: it is slow to be ready, and counts columns.
FAKE_DOCKER = """
import http.server, json, os, pathlib, sys
with pathlib.Path("calls").open("a") as calls:
    print(*sys.argv[1:], file=calls)
if sys.argv[1] == "info":
    print(" Architecture:", os.environ.get("PROCESSOR", "x86_64"))
if sys.argv[1] == "image":
    sys.exit("No such image")
print("docker", sys.argv[1], "at log level", os.environ.get("TF_CPP_MIN_LOG_LEVEL"), flush=True)
states = iter(["LOADING"] * 2)
class Handler(http.server.BaseHTTPRequestHandler):
    def reply(self, body):
        self.send_response(200); self.end_headers(); self.wfile.write(json.dumps(body).encode())
    def do_GET(self):
        self.reply({"model_version_status": [{"version": "1", "state": next(states, "AVAILABLE")}]})
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply([self.path, len(request["instances"][0]), next(states, "ready")])
if sys.argv[1] == "run":
    port = next(a for a in sys.argv if a.endswith(":8501")).split(":")[1]
    http.server.HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
"""


@pytest.fixture
def fake_docker(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (docker := tmp_path / "bin/docker").write_text(f"#!{sys.executable}\n{FAKE_DOCKER}")
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", f"{docker.parent}{os.pathsep}{os.environ['PATH']}")
    return docker


def test_the_config_parses_and_labels_only_served_versions(published, small_stack, cli):
    for _ in range(2):
        lz.zoo.publish(small_stack, "digits")
    lz.zoo.alias("digits@1", "stable")
    for ref, versions, labels in (("digits", [1, 3], {"stable": 1}), ("digits@2", [2], {})):
        config, command = cli("serve", ref, "--print").split("# Then run:")
        (model,) = text_format.Parse(config, ModelServerConfig()).model_config_list.config
        assert (model.base_path, list(model.model_version_policy.specific.versions)) == (
            "/models/digits",
            versions,
        )
        assert dict(model.version_labels) == labels
        words = shlex.split(command)
        assert [b for a, b in itertools.pairwise(words) if a == "-p"] == [
            "127.0.0.1:8500:8500",
            "127.0.0.1:8501:8501",
        ]


def test_an_odd_path_stays_a_path(published, home, monkeypatch, cli):
    odd = home.rename(home.with_name('a "b", $(c) é'))
    monkeypatch.setenv("LAYERZOO_HOME", str(odd))
    mount = next(
        word
        for word in shlex.split(cli("serve", "digits", "--print").split("# Then run:")[1])
        if "/models/digits" in word
    )
    assert next(csv.reader([mount]))[1] == f"source={odd / 'digits'}"
    config = cli("serve", "digits", "--print", "--bare").split("# Then run:")[0]
    assert text_format.Parse(config, ModelServerConfig()).model_config_list.config[
        0
    ].base_path == str(odd / "digits")


@pytest.mark.parametrize(
    ("docker", "engine", "reason"),
    [
        ("x86_64", "docker", "Docker answers"),
        ("aarch64", "embedded", "runs on aarch64"),
        ("stopped", "embedded", "does not answer"),
        ("absent", "embedded", "not installed"),
    ],
)
def test_auto_takes_docker_where_it_works_and_never_the_binary(
    published, fake_docker, monkeypatch, capsys, docker, engine, reason
):
    shutil.copy(fake_docker, fake_docker.with_name(serving.BINARY))
    monkeypatch.setenv("PATH", str(fake_docker.parent))
    monkeypatch.setenv("PROCESSOR", docker)
    if docker == "stopped":
        fake_docker.write_text("#!/bin/sh\nexit 1")
    if docker == "absent":
        fake_docker.unlink()
    (server := server_of("digits")).prepare()
    assert server.engine == engine
    assert re.fullmatch(f"Using the {engine} engine, since .*{reason}.*\n", capsys.readouterr().err)
    if engine != "docker":
        with pytest.raises(lz.LayerzooError, match=f"{reason}.*--engine embedded"):
            server_of("digits", engine="docker").prepare()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--port 8500", "cannot share port 8500"),
        ("--engine embeded", "Did you mean 'embedded'"),
        ("--engine embedded --bare", "--bare is for --engine binary"),
        ("--engine embedded --image mine", "--image is for --engine docker"),
        ("--engine embedded", "no config to print"),
        ("--engine binary --host 127.0.0.1", "cannot be confined"),
    ],
)
def test_options_that_cannot_act_are_refused(published, cli, options, message):
    with pytest.raises(SystemExit, match=message):
        cli("serve", "digits", "--print", *options.split())


def test_a_port_in_use_is_refused(published):
    server = server_of("digits", engine="embedded")
    with (
        socket.create_server(("127.0.0.1", server.grpc_port)),
        pytest.raises(lz.LayerzooError, match=r"in use.*--grpc-port"),
    ):
        server.prepare()


def test_a_damaged_version_is_passed_over_unless_it_is_all_that_was_asked_for(
    published, small_stack, capsys
):
    (lz.zoo.path(lz.zoo.publish(small_stack, "digits")) / "saved_model.pb").write_bytes(b"")
    assert serving.select(["digits"])[0].versions == {1}
    assert "Passed over: digits@2 is damaged" in capsys.readouterr().err
    lz.zoo.remove("digits@1")
    for ref in ("digits", "digits@2"):
        with pytest.raises(lz.LayerzooError, match="digits@2 is damaged"):
            serving.select([ref])


def test_the_pull_and_the_log_are_shown(published, fake_docker, tmp_path, capfd):
    with server_of("digits").running():
        pull, run = (tmp_path / "calls").read_text().splitlines()[-2:]
        config = Path(re.search(r"source=([^,]+)", run)[1])
        assert config.parent.parent == platformdirs.user_cache_path("layerzoo")
        assert 'name: "digits"' in config.read_text()
    assert re.fullmatch(r"pull --platform=linux/amd64 tensorflow/serving:[\d.]+", pull)
    assert {"--platform=linux/amd64", "--max_num_load_retries=0"} <= set(run.split())
    assert re.search("docker pull.*docker run at log level 0", capfd.readouterr().err, re.DOTALL)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_serve_waits_prints_a_working_request_and_stops_the_server(
    published, fake_docker, tmp_path
):
    ports = ["--port", str(port := free_port()), "--grpc-port", str(free_port())]
    with subprocess.Popen(
        [sys.executable, "-m", "layerzoo", "serve", "digits", *ports],
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            _, request = process.stdout.readline(), process.stdout.readline()
            reply = subprocess.run(
                request,
                shell=True,
                capture_output=True,
                check=True,
                env=os.environ | {"no_proxy": "*"},
            )
        finally:
            process.terminate()
    assert json.loads(reply.stdout) == ["/v1/models/digits:predict", 64, "ready"]
    assert process.returncode == 0
    assert (tmp_path / "calls").read_text().splitlines()[-1].startswith("rm --force layerzoo-")
    with pytest.raises(OSError, match="refused"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}", timeout=1
        )


def test_a_server_that_dies_gives_its_last_words(published, fake_docker):
    fake_docker.write_text(
        '#!/bin/sh\necho Architecture: x86_64; [ "$1" != run ] || { echo no such image; exit 1; }'
    )
    with (
        pytest.raises(lz.LayerzooError, match="no such image"),
        server_of("digits").running(),
    ):
        pass
