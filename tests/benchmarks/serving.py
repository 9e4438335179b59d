"""The embedded engine beside FastAPI, on loopback. The clients share the servers' cores.

Run as a script, this file is the FastAPI server.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import numpy as np
import psutil
import tensorflow as tf
import uvloop
from sklearn.datasets import load_wine

import layerzoo as lz
from layerzoo import serving
from tests.benchmarks.common import header, images, row
from tests.helpers import free_port

CLIENTS = 32


@contextmanager
def models():
    """A request of one row for each of two classifiers, in a zoo of their own."""
    table, growers = load_wine(return_X_y=True, as_frame=True)
    table.columns = table.columns.str.replace("/", "_")
    with tempfile.TemporaryDirectory() as os.environ["LAYERZOO_HOME"]:
        ref = lz.zoo.publish(lz.finetune(lz.pretrain("rfn", table), table, growers), "table")
        request = {"instances": table[:1].to_numpy().tolist()}
        if "records" in tf.saved_model.load(lz.zoo.path(ref)).signatures:
            request = {"signature_name": "records", "instances": table[:1].to_dict("records")}
        digit = images()[2][:1].reshape(1, -1).astype(float)
        yield {"table": request, "lz-mnist-classifier": {"instances": digit.tolist()}}


def embedded(names):
    return serving.Server(
        serving.select(names), port=free_port(), grpc_port=free_port(), engine="embedded"
    )


@contextmanager
def fastapi(names):
    command = [sys.executable, "-m", __name__, str(port := free_port()), *names]
    as_embedded = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}
    with subprocess.Popen(command, env=as_embedded, stderr=subprocess.DEVNULL) as process:
        try:
            while not psutil.Process(process.pid).net_connections():
                assert process.poll() is None, "FastAPI did not start. Is it installed?"
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()


def load(port, path, request, clients, count):
    """Requests a second, and each one's wait. A client asks again as soon as it has its answer."""
    body = json.dumps(request).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    message, waits = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body, []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in range(count // clients):
            start = time.perf_counter()
            writer.write(message)
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            waits.append(time.perf_counter() - start)
            assert b'"probabilities"' in reply, reply
        writer.close()

    async def all_clients():
        await asyncio.gather(*(client() for _ in range(clients)))

    start = time.perf_counter()
    uvloop.run(all_clients())
    return len(waits) / (time.perf_counter() - start), np.array(waits)


def speed():
    with (
        models() as requests,
        (server := embedded(list(requests))).running(),
        fastapi(requests) as peer_port,
    ):
        header("Model", "Server", "Requests a second", "layerzoo's lead", "One client, ms", "p99")
        for name, request in requests.items():
            targets = {
                "layerzoo": (server.port, f"/v1/models/{name}:predict", request),
                "FastAPI": (peer_port, f"/usual/{name}", request),
                "FastAPI, tuned": (peer_port, f"/tuned/{name}", request),
            }
            # The servers take turns, so that a slow spell of the machine falls on all of them.
            turns = [[load(*t, CLIENTS, 2048)[0] for t in targets.values()] for _ in range(4)]
            rates = np.median(turns[1:], axis=0)
            for (title, target), rate in zip(targets.items(), rates, strict=True):
                waits = 1000 * load(*target, 1, 1000)[1]
                row(name, title, rate, rates[0] / rate, *np.percentile(waits, [50, 99]))


def memory():
    with models() as requests, (server := embedded(list(requests))).running() as process:
        header("Model", "MB when warm", *(f"After {n * 25_000:,}" for n in range(1, 5)))
        for name, request in requests.items():
            sizes = []
            for count in (2048, *[25_024] * 4):
                load(server.port, f"/v1/models/{name}:predict", request, CLIENTS, count)
                sizes.append(f"{psutil.Process(process.pid).memory_info().rss / 1e6:.1f}")
            row(name, *sizes)


def run_fastapi(port, *names):
    """One call of the same SavedModel for each request, on the same Uvicorn."""
    import uvicorn
    from fastapi import FastAPI, Request
    from fastapi.responses import JSONResponse
    from pydantic import BaseModel

    app, loaded = FastAPI(), {name: tf.saved_model.load(lz.zoo.path(name)) for name in names}

    class Body(BaseModel):
        instances: list
        signature_name: str = "serving_default"

    def predict(name, instances, signature_name="serving_default"):
        function = loaded[name].signatures[signature_name]
        columns = {"inputs": instances}
        if isinstance(instances[0], dict):
            columns = {key: [record[key] for record in instances] for key in instances[0]}
        specs = function.structured_input_signature[1]
        outputs = function(**{key: tf.constant(columns[key], specs[key].dtype) for key in specs})
        return {key: output.numpy().tolist() for key, output in outputs.items()}

    @app.post("/usual/{name}")
    def usual(name: str, body: Body):
        return predict(name, body.instances, body.signature_name)

    @app.post("/tuned/{name}")
    async def tuned(name: str, request: Request):
        """No validation, no thread, and no pass of FastAPI's encoder."""
        return JSONResponse(predict(name, **await request.json()))

    uvicorn.run(app, port=int(port), access_log=False, log_level="error")


PARTS = {"speed": speed, "memory": memory}

if __name__ == "__main__":
    run_fastapi(*sys.argv[1:])
