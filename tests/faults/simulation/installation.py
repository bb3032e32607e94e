"""Three of Retoma's processes, wired to a simulated outside. Whatever goes wrong in them unprovoked is noted."""

import asyncio
import logging
import random
import sqlite3
from contextlib import ExitStack, asynccontextmanager, closing
from contextvars import copy_context
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

from jobs.broker import BrokerDown
from jobs.catalogue import JOBS, TICK
from jobs.runner import Runner
from jobs.ticker import Ticker
from retoma.outbox import mail
from retoma.outbox.webhooks import courier
from retoma.recovery.gateway_webhooks import receive_webhook
from retoma.rules.refusal import Refusal
from retoma.services import MailSettings, Services, SmtpServer
from retoma.store import ids, rows, transactions
from retoma.store.models import Organization
from retoma.store.vault import Vault
from retoma.upkeep.restore_detection import RestoreDetector
from tests.faults.audit.findings import UNEXPECTED_ERROR, Violation
from tests.faults.simulation.faults import DAY, HOUR, MINUTE, Faults, InjectedError
from tests.faults.simulation.gateways import Gateways
from tests.faults.simulation.machine import Killed, Process, current_process
from tests.faults.simulation.mix import Mix
from tests.faults.simulation.outside import (
    EPOCH,
    MAX_CLOCK_ERROR,
    SimulatedBroker,
    SimulatedEndpoint,
    SimulatedMail,
    delays,
    now,
    unix_time,
)

_LEFT_OUT = ("fit", "old_events", "old_rows")
# A ticker would count a job's longer period on the real clock.
_JOBS = {job.name: replace(job, every=TICK) for job in JOBS if job.name not in _LEFT_OUT}
_VAULT = Vault("a secret key that only the simulation uses")
_MAIL = MailSettings(SmtpServer("127.0.0.1", 25), "billing@example.com")  # never dialled


@dataclass
class Node:
    process: Process
    services: Services
    runner: Runner
    ticker: Ticker


class Installation(logging.Handler):
    organization: Organization
    has_webhooks: bool

    def __init__(self, seed: int, database: sqlite3.Connection | None, mix: Mix) -> None:
        super().__init__(logging.ERROR)
        random.seed(seed)  # for ids, and the ticker's shuffle
        self.random, self.database, self.mix = random.Random(seed), database, mix
        self.faults = Faults(self.random)
        self.gateways = Gateways(self.faults, self._send_webhook, mix)
        self.mail, self.endpoint = SimulatedMail(self.faults), SimulatedEndpoint(self.faults)
        self.broker = SimulatedBroker(self.faults, self._deliver)
        self.nodes = [self._start(f"process {number}") for number in (1, 2, 3)]
        self.operator = self._start("operator").services
        self.is_down = False
        self.errors: list[Violation] = []

    def has(self, share: float) -> bool:
        return self.random.random() < share

    async def query(self, sql: str, *values):
        """A look from outside Retoma, which meets no fault."""
        return self.database.execute(sql, values).fetchall()

    @asynccontextmanager
    async def backup(self):
        """Taken on entering, and restored on leaving."""
        with closing(sqlite3.connect(":memory:")) as backup:
            self.database.backup(backup)
            yield
            backup.backup(self.database)

    def emit(self, record: logging.LogRecord) -> None:
        """What Retoma logs and carries on from is a finding too, unless it was injected."""
        for told in (*(record.exc_info or ()), *(record.args or ())):
            if isinstance(told, BaseException):
                self._heed(told)

    def spawn(self, work, process: Process | None = None) -> None:
        context = copy_context()
        context.run(current_process.set, process)
        task = asyncio.get_running_loop().create_task(work, context=context)
        task.add_done_callback(lambda task: self._heed(task.exception()))

    def true_time(self) -> datetime:
        return EPOCH + timedelta(seconds=now())

    def _heed(self, error: BaseException | None) -> None:
        if isinstance(error, BaseExceptionGroup):
            for member in error.exceptions:
                self._heed(member)
        elif error is not None and not isinstance(error, Killed | InjectedError | BrokerDown | Refusal):
            self.errors.append(Violation(UNEXPECTED_ERROR, repr(error)))
            self.faults.note(logging.Formatter().formatException((type(error), error, error.__traceback__)))

    def _wired(self) -> ExitStack:
        stack, loop = ExitStack(), asyncio.get_running_loop()
        loop.set_exception_handler(lambda loop, context: self._heed(context.get("exception")))
        for module, name, value in (
            (transactions, "in_transaction", self.faults.transaction),
            (rows, "query", self.faults.query),
            (mail, "connection_to", self.mail.connection_to),
            (mail, "build_message", self.mail.build_message),
            (courier, "Transport", lambda networks: self.endpoint),
            (ids, "time", SimpleNamespace(time_ns=lambda: int(unix_time() * 1e9))),
            (ids, "_last_microsecond", 0),
            (logging.root, "handlers", [self]),
        ):
            stack.enter_context(patch.object(module, name, value))
        return stack

    def _start(self, name: str) -> Node:
        process = Process(name)
        services = Services(
            vault=_VAULT,
            gateways=self.gateways,
            restore_guard=RestoreDetector(),
            render=lambda letter: SimpleNamespace(subject=letter.kind),
            mail=_MAIL,
            public_url="https://billing.example.com",
            local_url="",
            real_now=lambda: self.true_time() + timedelta(seconds=process.clock_error),
        )
        runner = Runner(services)
        return Node(process, services, runner, Ticker(services, self.broker, runner, list(_JOBS.values())))

    def _on_a_node(self, work, delay: float = 0) -> None:
        """A process that has died is started again, with nothing in its memory."""

        async def later() -> None:
            await asyncio.sleep(delay)
            if self.is_down:
                return
            self.nodes = [self._start(node.process.name) if node.process.is_dead else node for node in self.nodes]
            node = self.random.choice([node for node in self.nodes if node.process.frozen_until <= now()] or self.nodes)
            current_process.set(node.process)
            await work(node)

        self.spawn(later())

    def _deliver(self, job_name: str, organization_id: str, delay: float) -> None:
        async def act(node: Node) -> None:
            await asyncio.sleep(1e-3)
            if run := node.runner.start(_JOBS[job_name], organization_id):
                await run

        self._on_a_node(act, delay)

    def _send_webhook(self, gateway: str, hint, delay: float) -> None:
        async def receive(node: Node) -> None:
            await receive_webhook(node.services, self.organization.id, gateway, b"", asdict(hint))

        for lateness in delays(self.faults) if self.has_webhooks else ():
            self._on_a_node(receive, delay + lateness)

    def _upset_clocks(self) -> None:
        loop = asyncio.get_running_loop()

        def step() -> None:
            self.random.choice(self.nodes).process.clock_error = self.random.uniform(-1, 1) * MAX_CLOCK_ERROR

        def jump() -> None:
            loop.now += self.random.choice((20 * MINUTE, 7 * HOUR, 3 * DAY))

        for kind, upset in (("clock step", step), ("clock jump", jump)):
            if self.faults.strikes(kind, weight=0.4):
                loop.call_later(self.random.random() * 0.4, upset)
