import csv
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import urllib.request

import numpy as np
import pytest
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import layerzoo as lz
from layerzoo import serving
from tests.helpers import free_port

# Stands in for Docker, to test waiting and stopping: it is slow to be ready, and counts columns.
FAKE_DOCKER = """
import http.server, json, pathlib, sys
with pathlib.Path("calls").open("a") as calls:
    print(*sys.argv[1:], file=calls)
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


def test_the_bare_server_is_never_a_fallback(published, fake_docker, monkeypatch):
    fake_docker.rename(fake_docker.with_name(serving.BINARY))
    monkeypatch.setenv("PATH", str(fake_docker.parent))
    with (
        pytest.raises(lz.LayerzooError, match=r"docker is not installed.*--bare"),
        serving.Server(serving.select(["digits"])).running(),
    ):
        pass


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
    fake_docker.write_text('#!/bin/sh\n[ "$1" != run ] || { echo no such image; exit 1; }')
    with (
        pytest.raises(lz.LayerzooError, match="no such image"),
        serving.Server(
            serving.select(["digits"]), port=free_port(), grpc_port=free_port()
        ).running(),
    ):
        pass


def test_the_real_server(published, small_stack, digits):
    has_image = (
        shutil.which("docker")
        and not subprocess.run(
            ["docker", "image", "inspect", serving.IMAGE], capture_output=True, check=False
        ).returncode
    )
    if not (has_image or shutil.which(serving.BINARY)):
        pytest.skip("TF Serving is not installed")
    lz.zoo.alias("digits", "stable")
    server = serving.Server(
        serving.select(["digits"]), port=free_port(), grpc_port=free_port(), bare=not has_image
    )
    body = json.dumps({"instances": digits[0][:5].tolist()}).encode()
    with (
        server.running(),
        urllib.request.urlopen(
            f"{server.url}/v1/models/digits/labels/stable:predict", body
        ) as reply,
    ):
        np.testing.assert_allclose(
            json.load(reply)["predictions"], small_stack.transform(digits[0][:5]), atol=1e-4
        )
