"""The real TF Serving, in Docker or as a binary: its config and its commands."""

import csv
import io
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from layerzoo.errors import LayerzooError
from layerzoo.serving.selection import Served, report

# Without a tag, Docker would run whatever `latest` it once cached.
IMAGE = "tensorflow/serving:2.21.0"
BINARY = "tensorflow_model_server"

_PLATFORM = "--platform=linux/amd64"
_CONFIG_IN_CONTAINER = "/etc/layerzoo/models.config"
# Without the second flag, a version that does not load is retried in silence for five minutes.
_FLAGS = ("--allow_version_labels_for_unavailable_models=true", "--max_num_load_retries=0")
_MOST_DOCKER_INFO_SECONDS = 10


def config(models: Sequence[Served], in_docker: bool) -> str:
    """The text of `models.config`."""
    from google.protobuf import text_format
    from tensorflow_serving.config import model_server_config_pb2

    config = model_server_config_pb2.ModelServerConfig()
    for model in models:
        config.model_config_list.config.add(
            name=model.name,
            base_path=f"/models/{model.name}" if in_docker else str(model.folder),
            model_platform="tensorflow",
            model_version_policy={"specific": {"versions": sorted(model.versions)}},
            version_labels=model.labels,
        )
    return text_format.MessageToString(config)


def binary_command(config: Path, port: int, grpc_port: int) -> list[str]:
    ports = [f"--port={grpc_port}", f"--rest_api_port={port}"]
    return [BINARY, *ports, f"--model_config_file={config}", *_FLAGS]


def docker_command(
    config: Path, models: Sequence[Served], rest: str, grpc: str, image: str, container: str
) -> list[str]:
    """`rest` and `grpc` are the addresses to publish on, each with its port."""
    command = ["docker", "run", "--rm", _PLATFORM, "--name", container]
    command += ["-p", f"{grpc}:8500", "-p", f"{rest}:8501"]
    command += ["--mount", _mount(config, _CONFIG_IN_CONTAINER)]
    for model in models:
        command += ["--mount", _mount(model.folder, f"/models/{model.name}")]
    return [*command, image, f"--model_config_file={_CONFIG_IN_CONTAINER}", *_FLAGS]


def docker_obstacle() -> str | None:
    """Why Docker cannot run the image here, if it cannot."""
    if not shutil.which("docker"):
        return "Docker is not installed"
    try:
        info = subprocess.check_output(
            ["docker", "info"], stderr=subprocess.DEVNULL, timeout=_MOST_DOCKER_INFO_SECONDS
        )
    except subprocess.SubprocessError:
        return "Docker's engine does not answer"
    stated = re.search(rb"Architecture: (\w+)", info)
    processor = stated[1].decode() if stated else platform.machine()
    if processor.lower() not in ("x86_64", "amd64"):
        return f"Docker runs on {processor}, and TF Serving's image needs x86-64"
    return None


def pull(image: str) -> None:
    """Download the image if it is new, in plain sight and with no limit on the time."""
    if _docker("image", "inspect", image).returncode:
        report(f"Downloading {image}, which is needed only once.")
        if subprocess.call(["docker", "pull", _PLATFORM, image], stdout=sys.__stderr__):
            raise LayerzooError(f"Docker cannot download {image}. Use --engine embedded.")


def remove(container: str) -> None:
    """The image's shell does not pass signals on to the server, so none would stop it."""
    _docker("rm", "--force", container)


def _docker(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["docker", *arguments], capture_output=True, check=False)


def _mount(source: Path, target: str) -> str:
    """Docker reads this option as a line of CSV, so a comma or quote in a path must be quoted."""
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={source}", f"target={target}", "readonly"])
    return line.getvalue().removesuffix("\r\n")
