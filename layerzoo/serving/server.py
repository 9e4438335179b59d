"""Starting TF Serving on models of the zoo."""

import csv
import io
import ipaddress
import json
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from layerzoo.errors import LayerzooError
from layerzoo.zoo.names import LATEST, split_ref
from layerzoo.zoo.store import locate

IMAGE = "tensorflow/serving"
BINARY = "tensorflow_model_server"

_CONFIG_IN_CONTAINER = "/etc/layerzoo/models.config"
_HOW_TO_GET_ONE = (
    f"Install and start Docker; or install {BINARY} (see tensorflow.org/tfx/serving/setup) and "
    "pass --bare, which listens on every network interface."
)


@dataclass
class Served:
    """The versions of one name that a server loads."""

    name: str
    folder: Path
    columns: dict[int, int]
    labels: dict[str, int]


@dataclass
class Server:
    """What to serve and how.

    Attributes:
        host: The address on which Docker publishes the ports.
        bare: Run the installed binary, which listens on every interface, and not Docker.
    """

    models: list[Served]
    host: str = "127.0.0.1"
    port: int = 8501
    grpc_port: int = 8500
    bare: bool = False
    image: str = IMAGE

    def __post_init__(self) -> None:
        try:
            self._address = ipaddress.ip_address(
                "127.0.0.1" if self.host == "localhost" else self.host
            )
        except ValueError:
            raise LayerzooError(
                f"{self.host!r} is no IP address. Give one such as 127.0.0.1 or 0.0.0.0."
            ) from None
        if self.image.startswith("-"):
            raise LayerzooError(f"{self.image!r} is no Docker image. Give one such as {IMAGE}.")

    @property
    def url(self) -> str:
        address = (
            ipaddress.ip_address("127.0.0.1")
            if self.bare or self._address.is_unspecified
            else self._address
        )
        return f"http://{_bracketed(address)}:{self.port}"

    def config(self) -> str:
        """The text of `models.config`."""
        from google.protobuf import text_format
        from tensorflow_serving.config import model_server_config_pb2

        config = model_server_config_pb2.ModelServerConfig()
        for model in self.models:
            config.model_config_list.config.add(
                name=model.name,
                base_path=str(model.folder) if self.bare else f"/models/{model.name}",
                model_platform="tensorflow",
                model_version_policy={"specific": {"versions": sorted(model.columns)}},
                version_labels=model.labels,
            )
        return text_format.MessageToString(config)

    def command(self, config: Path, container: str = "layerzoo") -> list[str]:
        labels = "--allow_version_labels_for_unavailable_models=true"
        if self.bare:
            return [
                BINARY,
                f"--port={self.grpc_port}",
                f"--rest_api_port={self.port}",
                f"--model_config_file={config}",
                labels,
            ]
        command = ["docker", "run", "--rm", "--name", container]
        for outside, inside in ((self.grpc_port, 8500), (self.port, 8501)):
            command += ["-p", f"{_bracketed(self._address)}:{outside}:{inside}"]
        for source, target in [
            (config, _CONFIG_IN_CONTAINER),
            *((m.folder, f"/models/{m.name}") for m in self.models),
        ]:
            command += ["--mount", _mount(source, target)]
        return [*command, self.image, f"--model_config_file={_CONFIG_IN_CONTAINER}", labels]

    def curl(self, model: Served) -> str:
        """A request for a row of zeros, as a line for the shell."""
        columns, url = (
            model.columns[max(model.columns)],
            f"{self.url}/v1/models/{model.name}:predict",
        )
        if columns <= 32:
            return shlex.join(["curl", "-g", "-d", json.dumps({"instances": [[0] * columns]}), url])
        body = f"""echo '{{"instances": [['$(yes 0 | head -n {columns} | paste -sd, -)']]}}'"""
        return f"{body} | {shlex.join(['curl', '-g', '-d', '@-', url])}"

    @contextmanager
    def running(self, timeout: float = 600) -> Iterator[subprocess.Popen[bytes]]:
        """Start the server, wait until every version answers, and stop it when the block ends."""
        self._check_can_start()
        container = f"layerzoo-{uuid.uuid4().hex[:12]}"
        with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w+b") as log:
            config = Path(folder) / "models.config"
            config.write_text(self.config(), "utf-8")
            process = subprocess.Popen(self.command(config, container), stdout=log, stderr=log)
            try:
                deadline = time.monotonic() + timeout
                while not self._answers():
                    if process.poll() is not None or time.monotonic() > deadline:
                        last = Path(log.name).read_text(errors="replace").strip()[-400:]
                        raise LayerzooError(
                            f"TF Serving did not come up. Its last words: {last or 'none'}"
                        )
                    time.sleep(0.2)
                yield process
            finally:
                if not self.bare:
                    # The image's shell does not pass signals on to the server.
                    subprocess.run(
                        ["docker", "rm", "--force", container], capture_output=True, check=False
                    )
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                process.kill()

    def _check_can_start(self) -> None:
        program = BINARY if self.bare else "docker"
        if not shutil.which(program):
            raise LayerzooError(f"{program} is not installed. {_HOW_TO_GET_ONE}")
        if (
            not self.bare
            and subprocess.run(["docker", "info"], capture_output=True, check=False).returncode
        ):
            raise LayerzooError(
                f"Docker is installed, but its engine does not answer. {_HOW_TO_GET_ONE}"
            )
        # Another server on the port would answer in this one's place.
        for port, option in ((self.port, "--port"), (self.grpc_port, "--grpc-port")):
            family = socket.AF_INET6 if self._address.version == 6 else socket.AF_INET
            try:
                socket.create_server((str(self._address), port), family=family).close()
            except OSError as error:
                raise LayerzooError(
                    f"Cannot listen on port {port}: {error.strerror}. Choose another {option}."
                ) from None

    def _answers(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            for model in self.models:
                with direct.open(f"{self.url}/v1/models/{model.name}", timeout=2) as reply:
                    states = json.load(reply)["model_version_status"]
                ready = {int(s["version"]) for s in states if s["state"] == "AVAILABLE"}
                if ready < model.columns.keys():
                    return False
        except OSError:
            return False
        return True


def select(refs: Sequence[str]) -> list[Served]:
    """What references ask for, checked. A bare name is its latest version and all with an alias."""
    served: dict[str, Served] = {}
    for ref in refs:
        store, found = locate(ref)
        store.check_loadable()
        aliases = store.index(found.name).aliases
        model = served.setdefault(found.name, Served(found.name, store.root / found.name, {}, {}))
        for version in {found.version, *(aliases.values() if split_ref(ref)[1] == LATEST else ())}:
            each = found._replace(version=version)
            manifest = store.check(each)
            model.columns[version] = manifest.architecture.inputs.columns
        model.labels = {
            alias: version for alias, version in aliases.items() if version in model.columns
        }
    return list(served.values())


def _bracketed(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> str:
    return f"[{address}]" if address.version == 6 else str(address)


def _mount(source: Path, target: str) -> str:
    """Docker reads this option as a line of CSV, so a comma or quote in a path must be quoted."""
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={source}", f"target={target}", "readonly"])
    return line.getvalue().removesuffix("\r\n")
