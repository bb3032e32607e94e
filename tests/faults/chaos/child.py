"""A Retoma process of the chaos run: the real command, with every gateway replaced by the run's own."""

import asyncio
import os
import pickle
import sys
from datetime import timedelta
from pathlib import Path

from jobs import redis_broker, runner
from retoma.gateways.protocol import Fault, Unknown
from retoma.gateways.registry import Gateways
from retoma.outbox import mail
from retoma.recovery import claims, pausing, reconciler, settling
from retoma.rules.states import FaultKind
from server import cli
from tests.faults.gateway import BareGateway


class RemoteGateway(BareGateway):
    """One connection for each call, to the ledger in the run's own process, which no fault touches."""

    timeout = timedelta(seconds=2)

    def __init__(self, port: int, margin_seconds: float) -> None:
        self._port, self.not_found_margin = port, timedelta(seconds=margin_seconds)

    async def charge(self, order):
        return await self._ask("charge", order)

    async def look_up(self, order):
        reply = await self._ask("look_up", order)
        return Unknown(reply.detail) if isinstance(reply, Fault) else reply

    async def _ask(self, call: str, order):
        try:
            async with asyncio.timeout(self.timeout.total_seconds()):
                try:
                    reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
                except OSError:
                    return Fault(FaultKind.UNREACHABLE, "No connection could be made.")
                try:
                    writer.write(pickle.dumps((call, order)))
                    writer.write_eof()
                    return pickle.loads(await reader.read())
                finally:
                    writer.close()
        except OSError, EOFError:
            return Unknown("No answer came.")


def run(arguments: list[str], settings: dict[str, str], log: Path, gateway: RemoteGateway, is_hurried: bool) -> None:
    os.environ.update({f"RETOMA_{name.upper()}": value for name, value in settings.items()})
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    Gateways.line = gateway.line
    if is_hurried:
        _shorten_waits()
    sys.argv = ["retoma", *arguments]
    cli.main()


def _shorten_waits() -> None:
    """So that a short run need not sit out leases of minutes."""
    claims.SEND_WINDOW = reconciler.LEASE = mail.LEASE = timedelta(seconds=2)
    settling.FIRST_LOOK_UP = mail.HOLD = mail.LONGEST_BACKOFF = pausing.PROBE_AFTER = timedelta(seconds=0.5)
    claims._REPLY_SLACK = timedelta()
    runner.REST_AFTER_FAILURE_SECONDS = redis_broker.LOST_AFTER_SECONDS = 1
