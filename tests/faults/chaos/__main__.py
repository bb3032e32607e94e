"""Runs the chaos, in a process of its own: Tortoise opens one database a process."""

import asyncio
import json
import shutil
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal

import cyclopts

from tests.faults.chaos.run import Chaos, Plan
from tests.support.network_guard import exit_on_violation

SHOWN_VIOLATIONS = 50


def run_chaos(setup: Literal["scaled-out", "embedded"], *, invoices: int, kills: int, hurried: bool = False) -> None:
    """Print the figures as JSON. If anything is wrong the status is 1, and the processes' logs are kept.

    Args:
        setup: PostgreSQL, Redis, two web processes and three workers; or one process on SQLite.
        invoices: How many renewals fall due.
        kills: How many times a process gets SIGKILL.
        hurried: Cut Retoma's leases and waits to a second or two.
    """
    directory, started = Path(tempfile.mkdtemp(prefix="retoma-chaos-")), time.monotonic()
    print(f"The logs are in {directory}", file=sys.stderr)

    async def run():
        async with AsyncExitStack() as stack:
            chaos = Chaos(Plan(setup == "embedded", invoices, kills, hurried), directory, stack)
            return await chaos.run(), chaos.counts

    # Not on uvloop, where httpx raises AttributeError if a server is killed just as a connection opens.
    violations, counts = asyncio.run(run())
    for violation in violations[:SHOWN_VIOLATIONS]:
        print(": ".join(violation), file=sys.stderr)
    figures = {"setup": setup, "violations": len(violations), "seconds": round(time.monotonic() - started)}
    print(json.dumps(figures | dict(sorted(counts.items())), indent=2))
    if violations:
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    with exit_on_violation():
        cyclopts.run(run_chaos)
