"""The one way out for rendered objects: many owners' objects at a time through `kubectl apply -f -`."""

import asyncio
import re
from collections import Counter, deque
from collections.abc import Callable, Sequence

from msgspec import json

from kubectl_jsonnet.kubectl.process import Process
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.names import FIELD_MANAGER
from kubectl_jsonnet.model.objects import Obj, Ref

LARGEST_BATCH = 250
_LANES = 3
_MOST_PROCESSES = 8
# Silence for this long means that one object is slow, say in a webhook, and that the others should not wait for it.
_STALL_SECONDS = 1.5
_DEADLINE = 45
_UNSAFE_IN_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xef\xbf[\xbe\xbf]")


def is_mangled_by_kubectl(text: bytes) -> bool:
    """The server reads an apply as YAML, which refuses or folds some characters, and kubectl does not escape them."""
    return (not text.isascii() or b"\x7f" in text) and _UNSAFE_IN_YAML.search(text) is not None


class _Parcel:
    """One caller's objects, which stay together and in order."""

    def __init__(self, bodies: list[Obj]) -> None:
        self.texts = [json.encode(body) for body in bodies]
        self.labels = [_label(Ref.of(body)) for body in bodies]
        self.landed = [False] * len(bodies)
        self.done: asyncio.Future[list[bool]] = asyncio.get_running_loop().create_future()

    def finish(self) -> None:
        if not self.done.done():
            self.done.set_result(self.landed)


def _label(ref: Ref) -> bytes:
    """What `-o name` prints for an object."""
    return f"{ref.kind.lower()}{'.' if ref.group else ''}{ref.group}/{ref.name}\n".encode()


class _Batch:
    """Matches the names that kubectl prints, one per success and in order, to the objects it was given."""

    def __init__(self, parcels: list[_Parcel]) -> None:
        self.parcels = parcels
        self._items = [
            (parcel, i)
            for parcel in parcels
            for i, text in enumerate(parcel.texts)
            if not parcel.landed[i] and not is_mangled_by_kubectl(text)
        ]
        self._position = 0
        self._unprinted = Counter(parcel.labels[i] for parcel, i in self._items)
        self._namesakes: dict[bytes, list[tuple[_Parcel, int]]] = {}
        for parcel, i in self._items:
            self._namesakes.setdefault(parcel.labels[i], []).append((parcel, i))

    @property
    def input(self) -> bytes:
        return b"\n".join(parcel.texts[i] for parcel, i in self._items)

    def printed(self, label: bytes) -> None:
        while self._position < len(self._items):
            parcel, i = self._items[self._position]
            self._position += 1
            if parcel.labels[i] == label:
                break
        self._unprinted[label] -= 1
        # A name lacks its namespace, so namesakes are only known to have landed when all of them have.
        if self._unprinted[label] == 0:
            for parcel, i in self._namesakes[label]:
                parcel.landed[i] = True
                if all(parcel.landed):
                    parcel.finish()

    def unreached(self) -> list[_Parcel]:
        return list(dict.fromkeys(parcel for parcel, _ in self._items[self._position :]))


class Applier:
    def __init__(self, flags: Sequence[str], fence: Callable[[], None]) -> None:
        self._arguments = ["apply", "-f", "-", "--server-side", "--force-conflicts", f"--field-manager={FIELD_MANAGER}"]
        # The server checks fields anyway; kubectl's own check would download the whole schema.
        self._arguments += ["--validate=false", "-o", "name", *flags]
        self._fence = fence
        self._urgent: deque[_Parcel] = deque()
        self._ordinary: deque[_Parcel] = deque()
        self._batches: set[asyncio.Task[None]] = set()
        self._stalled: set[asyncio.Task[None] | None] = set()
        self._spare: asyncio.Task[Process] | None = None
        self._keeps_spare = False

    def keep_spare(self) -> None:
        """Keeps a process waiting on its input, which lands the next change in a fifth of the time."""
        self._keeps_spare = True
        if self._spare is None and not self._batches:
            self._spare = asyncio.create_task(Process.start(self._arguments))

    async def apply(self, bodies: list[Obj], urgent: bool = False) -> list[bool]:
        """Applies in order. True for each object known to have landed; kubectl does not say whose an error is."""
        landed = []
        for start in range(0, len(bodies), LARGEST_BATCH):
            parcel = _Parcel(bodies[start : start + LARGEST_BATCH])
            (self._urgent if urgent else self._ordinary).append(parcel)
            # Not at once, so that everything submitted in this turn of the loop shares a process.
            asyncio.get_running_loop().call_soon(self._dispatch)
            landed += await parcel.done
        return landed

    async def abort(self) -> None:
        """Ends every process. Nothing that was queued is written."""
        self._keeps_spare = False
        for parcel in (*self._urgent, *self._ordinary):
            parcel.done.cancel()
        for task in self._batches:
            task.cancel()
        await asyncio.gather(*self._batches, return_exceptions=True)
        if process := await self._take_spare():
            await process.stop()

    def _dispatch(self) -> None:
        while self._has_room() and (parcels := self._next_parcels()):
            self._start(parcels)

    def _has_room(self) -> bool:
        # One lane more for urgent work, so that it need not wait for a whole batch of the backlog.
        lanes = _LANES + bool(self._urgent and self._ordinary)
        return len(self._batches) - len(self._stalled) < lanes and len(self._batches) < _MOST_PROCESSES

    def _next_parcels(self) -> list[_Parcel]:
        parcels, size = [], 0
        for queue in (self._urgent, self._ordinary):
            while queue and size + len(queue[0].texts) <= LARGEST_BATCH:
                parcel = queue.popleft()
                if not parcel.done.done():
                    parcels.append(parcel)
                    size += len(parcel.texts)
        return parcels

    def _start(self, parcels: list[_Parcel]) -> None:
        task = asyncio.create_task(self._run(_Batch(parcels)))
        self._batches.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._batches.discard(task)
        self._stalled.discard(task)
        self._dispatch()
        if self._keeps_spare:
            self.keep_spare()

    async def _take_spare(self) -> Process | None:
        spare, self._spare = self._spare, None
        process = await spare if spare else None
        if process and process.has_exited:
            await process.stop()
            return None
        return process

    async def _run(self, batch: _Batch) -> None:
        process, postponed = None, []
        try:
            process = await self._take_spare() or await Process.start(self._arguments)
            self._fence()
            process.feed(batch.input)
            postponed = await self._follow(process, batch)
        except Error as error:
            for parcel in batch.parcels:
                if not parcel.done.done():
                    parcel.done.set_exception(error)
        finally:
            if process:
                await process.stop()
            for parcel in batch.parcels:
                if parcel not in postponed:
                    parcel.finish()
        if postponed:
            self._start(postponed[:1])
            self._urgent.extendleft(reversed(postponed[1:]))

    async def _follow(self, process: Process, batch: _Batch) -> list[_Parcel]:
        """Reads kubectl's output to the end. Returns the parcels to start anew if one of them holds up the rest."""
        silence = 0.0
        while silence < _DEADLINE:
            try:
                async with asyncio.timeout(_STALL_SECONDS):
                    line = await process.stdout.readline()
            except TimeoutError:
                silence += _STALL_SECONDS
                if len(batch.unreached()) > 1 and len(self._batches) < _MOST_PROCESSES - 1:
                    return batch.unreached()
                self._stalled.add(asyncio.current_task())
                self._dispatch()
                continue
            if not line:
                await process.exited()
                break
            silence = 0
            batch.printed(line)
        return []
