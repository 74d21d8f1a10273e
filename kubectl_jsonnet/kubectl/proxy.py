"""One long-lived `kubectl proxy` on a private socket, for what would otherwise cost a process per object."""

import asyncio
import os
from collections.abc import Sequence

from kubectl_jsonnet.kubectl.errors import Unreachable
from kubectl_jsonnet.kubectl.process import Process

_START_DEADLINE = 30


class Proxy:
    def __init__(self, flags: Sequence[str], folder: str) -> None:
        self.socket = os.path.join(folder, "proxy")
        self._flags = flags
        self._process: Process | None = None
        self._lock = asyncio.Lock()

    async def ensure_running(self) -> None:
        if self._process and not self._process.has_exited:
            return
        async with self._lock:
            if self._process is None or self._process.has_exited:
                await self.stop()
                self._process = await self._start()

    async def _start(self) -> Process:
        arguments = [
            "proxy",
            f"--unix-socket={self.socket}",
            # Some clusters live under a path of their server's URL.
            "--append-server-path",
            # The default filter would also catch a ConfigMap "executor" in a namespace "pods".
            "--reject-paths=^$",
            *self._flags,
        ]
        # Nothing works without the proxy, so its kuberc enforces the user's allowlist of credential plugins for all.
        process = await Process.start(arguments, kuberc=True)
        try:
            process.feed(b"")
            async with asyncio.timeout(_START_DEADLINE):
                if await process.stdout.readline():
                    return process
                await process.exited()
        except TimeoutError:
            pass
        except asyncio.CancelledError:
            await process.stop()
            raise
        await process.stop()
        raise Unreachable(process.complaint or "`kubectl proxy` did not start in time")

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            await process.stop()
