"""Runs races, in a process of its own: Tortoise opens one database a process, and this one has its own event loop."""

import asyncio
import json
import sys
from collections import Counter
from contextlib import ExitStack, nullcontext
from unittest.mock import patch

import cyclopts

from retoma.store import rows
from tests.faults.races.database import Database
from tests.faults.races.race import Race
from tests.faults.simulation.machine import VirtualLoop
from tests.support.network_guard import exit_on_violation
from tests.support.postgres import Postgres

app = cyclopts.App()


@app.default
def race(
    first: int = 0, count: int = 1, *, url: str | None = None, without_row_locks: bool = False, trace: bool = False
) -> None:
    """Run races, and print the figures as JSON. The status is 1 if one failed.

    Args:
        first: The first seed. It fixes the merchant and the faults' rates, but not who wins each lock.
        count: How many races to run.
        url: An empty PostgreSQL database. Otherwise a throw-away server is started.
        without_row_locks: Remove that safeguard, and stop at the first failure.
        trace: Print all that happened in a race that failed.
    """
    database = Database()
    with ExitStack() as stack:
        if url is None:
            stack.callback((server := Postgres()).remove)
            server.start()
            url = asyncio.run(server.new_database())
        stack.enter_context(_without_row_locks() if without_row_locks else nullcontext())
        runner = stack.enter_context(asyncio.Runner(loop_factory=lambda: VirtualLoop(database.selector)))
        figures = runner.run(_run(database, url, range(first, first + count), trace, without_row_locks))
    print(json.dumps(figures, indent=2))
    sys.exit(bool(figures["failed"]))


async def _run(database: Database, url: str, seeds: range, trace: bool, one_is_enough: bool) -> dict:
    totals, failed = Counter(), []
    async with database.open(url):
        for seed in seeds:
            await database.clear()
            asyncio.get_running_loop().rewind()
            world = Race(seed, database)
            violations = await world.run()
            totals.update(world.figures)
            if violations:
                story = world.faults.trace if trace else ()
                print(*story, f"Race {seed} failed.", *map(": ".join, violations), sep="\n", file=sys.stderr)
                failed.append(seed)
                if one_is_enough:
                    break
    return {"failed": failed, **dict(sorted(totals.items()))}


def _without_row_locks():
    select = rows._select
    return patch.object(rows, "_select", lambda model, condition, values, locking: select(model, condition, values, ""))


if __name__ == "__main__":
    with exit_on_violation():
        app(sys.argv[1:])
