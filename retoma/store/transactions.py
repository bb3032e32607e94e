"""Transactions that a cancelled caller cannot leave half open."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from tortoise.transactions import in_transaction

WRITER = "default"


@dataclass(slots=True)
class Commits:
    count: int = 0


_in_transaction = ContextVar("in_transaction", default=False)
_commits = ContextVar[Commits | None]("commits", default=None)
_running: set[asyncio.Task[Any]] = set()


def is_in_transaction() -> bool:
    return _in_transaction.get()


@contextmanager
def counting_commits() -> Iterator[Commits]:
    """Of the `atomic` work within the block, and in the tasks that it starts."""
    token = _commits.set(commits := Commits())
    try:
        yield commits
    finally:
        _commits.reset(token)


def uninterrupted[**P, T](work: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Once begun, the work runs to its end, even if its caller is cancelled."""

    @wraps(work)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        task = asyncio.create_task(work(*args, **kwargs))
        _running.add(task)
        task.add_done_callback(_running.discard)
        return await asyncio.shield(task)

    return run


async def finish_uninterrupted_work() -> None:
    while _running:
        await asyncio.wait(_running)


def atomic[**P, T](work: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Run in one transaction, or join the caller's. Spawn no task inside: it would join the transaction too."""

    @uninterrupted
    async def begin(*args: P.args, **kwargs: P.kwargs) -> T:
        _in_transaction.set(True)
        async with in_transaction(WRITER):
            result = await work(*args, **kwargs)
        if commits := _commits.get():
            commits.count += 1
        return result

    @wraps(work)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return await (work if is_in_transaction() else begin)(*args, **kwargs)

    return run
