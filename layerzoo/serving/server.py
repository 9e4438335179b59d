"""Choosing an engine, and running it as a process."""

import ipaddress
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from layerzoo.errors import LayerzooError, unknown
from layerzoo.serving import tf_serving
from layerzoo.serving.embedded.limits import MOST_CLOSING_SECONDS
from layerzoo.serving.selection import Served, report
from layerzoo.serving.tf_serving import BINARY, IMAGE

ENGINES = ("auto", "embedded", "docker", "binary")


@dataclass
class Server:
    """What to serve and how.

    Attributes:
        host: The address to listen on. The binary ignores it, and listens on every interface.
        bare: The same as `engine="binary"`.
        image: Another than the default implies `engine="docker"`.
        engine: `embedded`, or TF Serving as `docker` or `binary`. `auto` takes Docker where it
            can run the image, and otherwise the embedded engine.
    """

    models: list[Served]
    host: str = "127.0.0.1"
    port: int = 8501
    grpc_port: int = 8500
    bare: bool = False
    image: str = IMAGE
    engine: str = "auto"

    def __post_init__(self) -> None:
        self.host = "127.0.0.1" if self.host == "localhost" else self.host
        try:
            ipaddress.ip_address(self.host)
        except ValueError:
            raise LayerzooError(
                f"{self.host!r} is no IP address. Give one such as 127.0.0.1 or 0.0.0.0."
            ) from None
        if self.port == self.grpc_port:
            raise LayerzooError(f"REST and gRPC cannot share port {self.port}. Change one of them.")
        if self.image.startswith("-"):
            raise LayerzooError(f"{self.image!r} is no Docker image. Give one such as {IMAGE}.")
        if self.engine not in ENGINES:
            raise unknown("engine", self.engine, ENGINES)
        if self.bare:
            self._imply("binary", "--bare")
        if self.image != IMAGE:
            self._imply("docker", "--image")

    @property
    def url(self) -> str:
        everywhere = self.engine == "binary" or ipaddress.ip_address(self.host).is_unspecified
        loopback = "::1" if ":" in self.host and self.engine == "embedded" else "127.0.0.1"
        return f"http://{address(loopback if everywhere else self.host, self.port)}"

    def config(self) -> str:
        """The text of TF Serving's `models.config`."""
        return tf_serving.config(self.models, in_docker=self.engine != "binary")

    def command(self, config: Path, container: str = "layerzoo") -> list[str]:
        """What starts TF Serving, in Docker unless the engine is the binary."""
        if self.engine == "binary":
            return tf_serving.binary_command(config, self.port, self.grpc_port)
        rest, grpc = address(self.host, self.port), address(self.host, self.grpc_port)
        return tf_serving.docker_command(config, self.models, rest, grpc, self.image, container)

    def curl(self, model: Served) -> str:
        """A request to try, as a line for the shell."""
        from layerzoo.serving.signatures import curl

        url = f"{self.url}/v1/models/{model.name}:predict"
        return curl(model.folder / str(max(model.versions)), url)

    def prepare(self) -> None:
        """Settle `auto` on an engine and say which. Refuse an engine that cannot start."""
        obstacle = tf_serving.docker_obstacle() if self.engine in ("auto", "docker") else None
        if self.engine == "auto":
            self.engine = "embedded" if obstacle else "docker"
            report(f"Using the {self.engine} engine, since {obstacle or 'Docker answers'}.")
        elif obstacle:
            raise LayerzooError(f"{obstacle}. Use --engine embedded, which needs nothing else.")
        elif self.engine == "binary" and not shutil.which(BINARY):
            raise LayerzooError(
                f"{BINARY} is not installed. See tensorflow.org/tfx/serving/setup, or use "
                "--engine embedded."
            )
        # Another server on the port would answer in this one's place.
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        for port, option in ((self.port, "--port"), (self.grpc_port, "--grpc-port")):
            try:
                socket.create_server((self.host, port), family=family).close()
            except OSError as error:
                raise LayerzooError(
                    f"Cannot listen on {address(self.host, port)}: {os.strerror(error.errno or 0)}."
                    f" Choose another {option} or --host."
                ) from None

    @contextmanager
    def running(self, timeout: float = 600) -> Iterator[subprocess.Popen[str]]:
        """Start the server, wait until every version answers, and stop it when the block ends.

        Its log goes to this process's standard error.
        """
        self.prepare()
        with ExitStack() as cleanup:
            process, last_words = cleanup.enter_context(self._process())
            deadline = time.monotonic() + timeout
            while not self._answers():
                if process.poll() is not None or time.monotonic() > deadline:
                    cleanup.close()
                    raise LayerzooError(
                        "The server did not come up. Its last words: "
                        + (" ".join(last_words)[-400:] or "none")
                    )
                time.sleep(0.1)
            yield process

    @contextmanager
    def _process(self) -> Iterator[tuple[subprocess.Popen[str], Iterable[str]]]:
        if self.engine == "embedded":
            refs = [f"{m.name}@{selector}" for m in self.models for selector in m.selectors]
            command = [sys.executable, "-P", "-m", "layerzoo", "serve", *refs, "--engine=embedded"]
            command += [f"--host={self.host}", f"--port={self.port}"]
            with _logged([*command, f"--grpc-port={self.grpc_port}"]) as started:
                yield started
            return
        if self.engine == "docker":
            tf_serving.pull(self.image)
        # Colima and snap's Docker cannot mount the system's folder for temporary files.
        cache = platformdirs.user_cache_path("layerzoo", ensure_exists=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            config, container = Path(folder, "models.config"), f"layerzoo-{uuid.uuid4().hex[:12]}"
            config.write_text(self.config(), "utf-8")
            # The level that hushes TensorFlow in Python would hide the binary's errors.
            with _logged(self.command(config, container), TF_CPP_MIN_LOG_LEVEL="0") as started:
                try:
                    yield started
                finally:
                    if self.engine == "docker":
                        tf_serving.remove(container)

    def _imply(self, engine: str, option: str) -> None:
        if self.engine not in ("auto", engine):
            raise LayerzooError(f"{option} is for --engine {engine} alone. Leave it out.")
        self.engine = engine

    def _answers(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            for model in self.models:
                with direct.open(f"{self.url}/v1/models/{model.name}", timeout=2) as reply:
                    versions = json.load(reply)["model_version_status"]
                if {version["state"] for version in versions} != {"AVAILABLE"}:
                    return False
        except OSError:
            return False
        return True


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@contextmanager
def _logged(
    command: list[str], **environment: str
) -> Iterator[tuple[subprocess.Popen[str], Iterable[str]]]:
    """A process whose output is passed on as it comes, and the last lines of that."""
    last_lines: deque[str] = deque(maxlen=5)

    def relay(output: Iterable[str]) -> None:
        for line in output:
            last_lines.append(line.rstrip())
            report(line.rstrip())

    process = subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    with process:
        reader = threading.Thread(target=relay, args=(process.stdout,), daemon=True)
        reader.start()
        try:
            yield process, last_lines
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(MOST_CLOSING_SECONDS + 5)
            process.kill()
            reader.join()
