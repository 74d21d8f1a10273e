"""Hands renders to worker processes, within limits of time and memory, so that a slow one holds up no other."""

import asyncio
import itertools
import os
import pickle
import sys
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kubectl_jsonnet.controller.render_worker import LENGTH_BYTES, framed
from kubectl_jsonnet.formats.template import Inputs, Rendered
from kubectl_jsonnet.formats.watches import Watch
from kubectl_jsonnet.lifetime import dying_with_us
from kubectl_jsonnet.model.errors import Error, RenderError

_MOST_SLOW = 2
# After this long a render counts as slow: another worker takes over the queue.
_SLOW_SECONDS = 0.5
_IDLE_SECONDS = 30
_versions = itertools.count()


class Limits(NamedTuple):
    seconds: float = 10
    mebibytes: int = 1024


class Program(NamedTuple):
    """One version of a watch's templates, with what each wants. `faults` are the files that do not parse."""

    watch: Watch
    version: int
    digest: str
    wants: dict[str, frozenset[str]]
    faults: list[Error]


@dataclass(eq=False)
class _Job:
    program: Program
    name: str
    inputs: Inputs | None
    slow: bool = False
    result: asyncio.Future[Any] = field(default_factory=lambda: asyncio.get_running_loop().create_future())


class _Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self.versions: set[int] = set()

    @classmethod
    async def start(cls, limits: Limits) -> "_Worker":
        module = "kubectl_jsonnet.controller.render_worker"
        process = await asyncio.create_subprocess_exec(
            # -P keeps the working directory, which is the user's, off the import path.
            *(sys.executable, "-P", "-m", module, str(limits.mebibytes << 20)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # std.trace writes here, and may quote a Secret.
            stderr=asyncio.subprocess.DEVNULL,
            env={"GOMAXPROCS": "1", "GOGC": "400", "GOMEMLIMIT": f"{limits.mebibytes // 2}MiB", **os.environ},
            start_new_session=True,
            preexec_fn=dying_with_us(),
        )
        return cls(process)

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    async def ask(self, job: _Job) -> Any:
        assert self._process.stdin and self._process.stdout
        version = job.program.version
        templates = None if version in self.versions else job.program.watch.templates
        self.versions.add(version)
        self._process.stdin.write(framed((version, templates, job.name, job.inputs)))
        length = int.from_bytes(await self._process.stdout.readexactly(LENGTH_BYTES))
        return pickle.loads(await self._process.stdout.readexactly(length))

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.communicate()


class Renderer:
    def __init__(self, limits: Limits) -> None:
        self.renders = 0
        self._limits = limits
        self._urgent: deque[_Job] = deque()
        self._ordinary: deque[_Job] = deque()
        self._slow: deque[_Job] = deque()
        self._running_slow = 0
        self._work = asyncio.Event()
        self._oldest_version = 0
        self._servers: set[asyncio.Task[None]] = set()
        self._add_server()

    async def close(self) -> None:
        for server in self._servers:
            server.cancel()
        await asyncio.gather(*self._servers, return_exceptions=True)

    async def compile(self, watch: Watch) -> Program:
        program = Program(watch, next(_versions), watch.sources.digest(), {}, [])
        for name in watch.templates:
            try:
                program.wants[name] = await self._submit(_Job(program, name, None), urgent=True)
            except RenderError as error:
                program.wants[name] = frozenset()
                program.faults.append(error)
        return program

    def retire_workers(self) -> None:
        """Workers keep every version they were sent, so a reload replaces them."""
        self._oldest_version = next(_versions)

    async def render(self, program: Program, name: str, inputs: Inputs, urgent: bool = False) -> Rendered:
        self.renders += 1
        rendered: Rendered = await self._submit(_Job(program, name, inputs), urgent)
        return rendered

    async def _submit(self, job: _Job, urgent: bool) -> Any:
        (self._urgent if urgent else self._ordinary).append(job)
        self._work.set()
        self._ensure_a_free_server()
        result = await job.result
        if isinstance(result, Error):
            raise result
        return result

    def _ensure_a_free_server(self) -> None:
        if len(self._servers) <= self._running_slow and (self._urgent or self._ordinary):
            self._add_server()

    def _add_server(self) -> None:
        server = asyncio.create_task(self._serve())
        self._servers.add(server)
        server.add_done_callback(self._servers.discard)

    def _next(self) -> _Job | None:
        slow = self._slow if self._running_slow < _MOST_SLOW else deque()
        for jobs in (self._urgent, self._ordinary, slow):
            while jobs:
                if not (job := jobs.popleft()).result.done():
                    return job
        return None

    async def _serve(self) -> None:
        worker, born = await _Worker.start(self._limits), self._oldest_version
        try:
            while True:
                if (job := self._next()) is None:
                    self._work.clear()
                    if not await self._more_work():
                        self._servers.discard(asyncio.current_task())
                        return
                    continue
                if not worker.is_alive or born != self._oldest_version:
                    await worker.stop()
                    worker, born = await _Worker.start(self._limits), self._oldest_version
                if not await self._attempt(worker, job):
                    await worker.stop()
        finally:
            await worker.stop()

    async def _more_work(self) -> bool:
        """False once this server has been idle for a while and is not the last."""
        try:
            async with asyncio.timeout(_IDLE_SECONDS if len(self._servers) > 1 else None):
                await self._work.wait()
        except TimeoutError:
            return len(self._servers) - self._running_slow <= 1
        return True

    async def _attempt(self, worker: _Worker, job: _Job) -> bool:
        """False if the worker is no longer usable."""
        # A new worker's first answer includes its own start.
        allowance = 0 if worker.versions else 1
        started, answer = time.monotonic(), asyncio.ensure_future(worker.ask(job))
        try:
            await asyncio.wait(
                [answer], timeout=0 if job.slow else min(_SLOW_SECONDS, self._limits.seconds) + allowance
            )
            if not answer.done():
                if self._running_slow >= _MOST_SLOW:
                    # It starts over when one of the other slow ones has ended.
                    job.slow = True
                    self._slow.append(job)
                    return False
                await self._await_slow(answer, started + allowance + self._limits.seconds)
            if not answer.done():
                result = RenderError(
                    f"the render took more than the limit of {self._limits.seconds:g} s and was killed; "
                    "look for runaway recursion or a huge range, or raise --render-timeout"
                )
            elif answer.exception():
                result = RenderError(
                    f"the render was killed, most likely at the memory limit of {self._limits.mebibytes} MiB; "
                    "look for a huge array or string, or raise --render-memory"
                )
            else:
                result = answer.result()
            if not job.result.done():
                job.result.set_result(result)
            return answer.done() and not answer.exception()
        finally:
            if answer.cancel():
                await asyncio.wait([answer])

    async def _await_slow(self, answer: asyncio.Future[Any], deadline: float) -> None:
        self._running_slow += 1
        self._ensure_a_free_server()
        try:
            await asyncio.wait([answer], timeout=min(deadline - time.monotonic(), 1e9))
        finally:
            self._running_slow -= 1
            self._work.set()
