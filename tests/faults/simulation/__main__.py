"""Runs seeds, in a process of its own: Tortoise opens one database a process, and this one has its own event loop."""

import asyncio
import gc
import json
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import aiosqlite
import cyclopts

from retoma.store.database import open_database, writer
from tests.faults.audit.findings import Violation
from tests.faults.simulation import witness
from tests.faults.simulation.machine import InlineConnection, VirtualLoop
from tests.faults.simulation.mix import USUAL
from tests.faults.simulation.safeguards import REMOVALS
from tests.faults.simulation.world import World
from tests.support.network_guard import exit_on_violation

_MEMORY = Path("/dev/shm")

app = cyclopts.App()


@app.default
def simulate(first: int = 0, count: int = 1, *, without: str | None = None, trace: bool = False) -> None:
    """Run seeds, and print the figures as JSON. The status is 1 if a seed failed.

    Args:
        first: The first seed.
        count: How many seeds to run.
        without: A safeguard to remove.
        trace: Print all that happens.
    """
    totals, failed, started = Counter(), [], time.process_time()
    with suppress(KeyboardInterrupt), _simulator() as run:  # Ctrl-C gives the figures so far
        for seed, world, violations in run(range(first, first + count), without):
            totals.update(world.figures)
            if totals["seeds"] % 1000 == 0:
                print(f"{totals['seeds']} seeds have run", file=sys.stderr)
            if trace:
                print(f"Seed {seed}", *world.faults.trace, sep="\n", file=sys.stderr)
            if violations:
                failed.append(seed)
                replay = f"python -m tests.faults.simulation {seed} --trace" + f" --without {without}" * bool(without)
                found = map(": ".join, violations)
                print(f"Seed {seed} failed. Replay it with: {replay}", *found, sep="\n  ", file=sys.stderr)
    seconds = round(time.process_time() - started, 1)
    print(json.dumps({"failed": failed, "CPU seconds": seconds, **dict(sorted(totals.items()))}, indent=2))
    sys.exit(bool(failed) or totals["seeds"] < count)


@app.command
def removals(count: int = 3000) -> None:
    """Remove each safeguard in turn, and print the first seed that finds its fault. The status is 1 if none does."""
    firsts = {}
    with _simulator() as run:
        for name, (_, kind, _) in REMOVALS.items():
            finders = (seed for seed, _, found in run(range(count), name) if any(item.kind == kind for item in found))
            firsts[name] = next(finders, None)
    print(json.dumps(firsts, indent=2))
    sys.exit(None in firsts.values())


@contextmanager
def _simulator():
    def run(seeds: range, without: str | None) -> Iterator[tuple[int, World, list[Violation]]]:
        empty.backup(database)  # a removal may have dropped an index
        for seed in seeds:
            database.executescript(clear)
            runner.get_loop().rewind()
            world = World(seed, database, REMOVALS[without].mix if without else USUAL)
            with ExitStack() as stack:
                for removal in REMOVALS[without].patches(world) if without else ():
                    stack.enter_context(removal)
                violations = runner.run(world.run())
            yield seed, world, violations

    with asyncio.Runner(loop_factory=VirtualLoop) as runner, _database(runner) as (database, empty):
        tables = database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        clear = f"BEGIN; {''.join(f'DELETE FROM {name};' for (name,) in tables)} COMMIT"
        gc.freeze()
        yield run


@contextmanager
def _database(runner: asyncio.Runner) -> Iterator[tuple[sqlite3.Connection, sqlite3.Connection]]:
    """Retoma's own schema and engine, with no thread and no fsync. Gives a connection to it, and an empty copy."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None))
        path = Path(directory) / "retoma.sqlite3"
        stack.enter_context(patch.object(aiosqlite.core, "Connection", InlineConnection))
        opened = open_database(f"sqlite://{path}")

        async def open_without_fsync() -> None:
            await opened.__aenter__()
            await writer().execute_query("PRAGMA synchronous = OFF")

        runner.run(open_without_fsync())
        stack.callback(lambda: runner.run(opened.__aexit__(None, None, None)))
        database, empty = (stack.enter_context(closing(sqlite3.connect(name))) for name in (path, ":memory:"))
        database.row_factory = sqlite3.Row
        database.execute("PRAGMA synchronous = OFF")
        database.executescript(witness.ON_SQLITE)
        database.backup(empty)
        yield database, empty


if __name__ == "__main__":
    with exit_on_violation():
        app(sys.argv[1:])
