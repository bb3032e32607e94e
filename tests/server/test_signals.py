"""A status of 128 and the signal's number shows that a handler ran: a container's first process needs one."""

import signal
import sys

import pytest

STOPS_SLOWLY = """
import asyncio, signal, uvloop
from server.signals import on_first_signal

async def run():
    on_first_signal((stopping := asyncio.Event()).set)
    signal.raise_signal(signal.SIGTERM)
    await stopping.wait()
    print("stopping", flush=True)
    signal.raise_signal(signal.SIGTERM)
    await asyncio.sleep(30)

uvloop.run(run())
"""
SIGNALLED_WHILE_STARTING = """
import signal, sys
from server.cli import main

sys.addaudithook(lambda event, of: (event, of[:1]) == ("import", ("server.process",)) and signal.raise_signal(15))
main()
"""


async def test_a_second_signal_ends_the_process(retoma):
    retoma.command = [sys.executable, "-c", STOPS_SLOWLY]

    result = await retoma.run()

    assert (result.stdout, result.status) == ("stopping\n", 128 + signal.SIGTERM)


@pytest.mark.parametrize("command", ["serve --port 0", "worker"])
async def test_a_signal_ends_a_process_that_is_still_starting(retoma, command):
    retoma.command = [sys.executable, "-c", SIGNALLED_WHILE_STARTING]

    assert (await retoma.run(*command.split())).status == 128 + signal.SIGTERM
