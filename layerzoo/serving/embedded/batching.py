"""Joining the requests that wait into batches.

Nothing waits for a batch to fill. The requests that arrive while one batch runs are the next, so
a lone client is answered at once, and batches grow with the load.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from grpc import StatusCode

from layerzoo.serving.embedded.limits import MOST_QUEUED_BYTES, MOST_QUEUED_REQUESTS
from layerzoo.serving.embedded.refusal import Refusal
from layerzoo.serving.embedded.version import MOST_ROWS_AT_ONCE, Signature, Tensors, count_rows


class _Job(NamedTuple):
    inputs: Tensors
    answer: asyncio.Future[Tensors]


class Batcher:
    """A queue for each signature in use, so that a slow model holds up no other."""

    def __init__(self) -> None:
        self._queues: dict[Signature, list[_Job]] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._threads = ThreadPoolExecutor()
        self._requests = self._bytes = 0

    async def run(self, signature: Signature, inputs: Tensors) -> Tensors:
        size = sum(map(_size, inputs.values()))
        if self._requests >= MOST_QUEUED_REQUESTS or self._bytes >= MOST_QUEUED_BYTES:
            raise Refusal("The server's queue is full. Try again later.", StatusCode.UNAVAILABLE)
        if signature not in self._queues:
            self._queues[signature] = []
            # The loop holds a task only weakly.
            self._workers.add(worker := asyncio.create_task(self._work(signature)))
            worker.add_done_callback(self._workers.discard)
        job = _Job(inputs, asyncio.get_running_loop().create_future())
        self._queues[signature].append(job)
        self._requests, self._bytes = self._requests + 1, self._bytes + size
        try:
            return await job.answer
        finally:
            self._requests, self._bytes = self._requests - 1, self._bytes - size

    async def _work(self, signature: Signature) -> None:
        queue = self._queues[signature]
        while queue:
            batch, rows = [], 0
            while queue and rows < MOST_ROWS_AT_ONCE:
                # A client that gave up has cancelled its answer.
                if not (job := queue.pop(0)).answer.cancelled():
                    batch.append(job)
                    rows += count_rows(job.inputs)
            if batch:
                await self._answer(signature, batch)
        del self._queues[signature]

    async def _answer(self, signature: Signature, batch: list[_Job]) -> None:
        try:
            answers = await asyncio.get_running_loop().run_in_executor(
                self._threads, _run_together, signature, [job.inputs for job in batch]
            )
        except Exception as error:
            if half := len(batch) // 2:
                # The graph refused someone's row. Halving finds whose, and answers the others.
                await self._answer(signature, batch[:half])
                await self._answer(signature, batch[half:])
            elif not batch[0].answer.cancelled():
                batch[0].answer.set_exception(error)
        else:
            for job, answer in zip(batch, answers, strict=True):
                if not job.answer.cancelled():
                    job.answer.set_result(answer)


def _run_together(signature: Signature, requests: list[Tensors]) -> list[Tensors]:
    outputs = signature.run(
        {name: np.concatenate([inputs[name] for inputs in requests]) for name in signature.inputs}
    )
    answers, start = [], 0
    for rows in map(count_rows, requests):
        answers.append({name: output[start : start + rows] for name, output in outputs.items()})
        start += rows
    return answers


def _size(tensor: np.ndarray) -> int:
    return tensor.nbytes + (sum(map(len, tensor.flat)) if tensor.dtype == object else 0)
