"""Simulated time and simulated processes. Nothing here depends on a thread or on the real clock."""

import asyncio
import selectors
from contextvars import ContextVar
from dataclasses import dataclass

import aiosqlite

from retoma.store.transactions import is_in_transaction


class Killed(BaseException):
    """Raised wherever a killed process would touch the outside, so that nothing more comes of it."""


@dataclass
class Process:
    name: str
    is_dead: bool = False
    frozen_until: float = 0
    clock_error: float = 0


current_process: ContextVar[Process | None] = ContextVar("current_process", default=None)


class VirtualLoop(asyncio.SelectorEventLoop):
    """Where a real loop would wait for a timer, this one moves its clock on."""

    def __init__(self, new_selector=None) -> None:
        self.now = 0.0
        super().__init__((new_selector or Skipper)(self))
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self.now

    def call_at(self, when, callback, *args, context=None):
        if process := current_process.get():
            when = max(when, process.frozen_until)
        return super().call_at(when, callback, *args, context=context)

    async def shutdown_default_executor(self, timeout=None) -> None:  # noqa: ASYNC109 (asyncio's signature)
        await super().shutdown_default_executor()  # simulated time would let any timeout expire at once

    def rewind(self) -> None:
        self.now = 0.0
        self._scheduled.clear()
        self._timer_cancelled_count = 0


class Skipper(selectors.DefaultSelector):
    def __init__(self, loop: VirtualLoop) -> None:
        super().__init__()
        self._loop = loop

    def select(self, timeout=None):
        if timeout is None:
            return super().select()
        self._loop.now += timeout
        return []


class InlineConnection(aiosqlite.Connection):
    """aiosqlite without its thread, whose timing no seed could replay."""

    def __await__(self):
        self._connection = self._connector()
        yield from ()
        return self

    async def _execute(self, function, *args, **kwargs):
        process = current_process.get()
        if process and process.is_dead and not is_in_transaction():  # a transaction has yet to roll back
            raise Killed
        return function(*args, **kwargs)

    async def close(self) -> None:
        self._connection.close()
        self._connection = None
