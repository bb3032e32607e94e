"""One chaos run. Each hour of the shops' clocks makes renewals due, and a process is killed while they are charged."""

import asyncio
import re
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

import httpx

from retoma.store.database import open_database
from server.settings import Settings
from server.wiring import build_services
from tests.faults.audit import audit
from tests.faults.audit.evidence import QUERIES, Evidence
from tests.faults.audit.findings import UNSETTLED, Violation
from tests.faults.chaos.child import RemoteGateway
from tests.faults.chaos.disk import Disk
from tests.faults.chaos.fleet import Fleet, Member
from tests.faults.chaos.gateway_server import LATEST_ARRIVAL, GatewayServer
from tests.faults.chaos.stock import HOUR, START, Database, open_shop
from tests.support.postgres import Postgres
from tests.support.processes import eventually
from tests.support.redis import RedisServer
from tests.support.smtp import MailServer

SHOPS = 4
SECRET_KEY = "a secret key that only the chaos run uses"
LONGEST_CALM_SECONDS = 400

_DUE = "SELECT count(*) FROM subscription s JOIN organization o ON o.id = s.organization_id WHERE due_at <= clock_at"
_LOOSE_ENDS = f"""
    SELECT ({_DUE}) + (SELECT count(*) FROM charge WHERE status = 'PENDING')
    + (SELECT count(*) FROM notification WHERE send_at IS NOT NULL)"""
_UNSETTLED_ROWS = (
    _DUE.replace("count(*)", "s.*"),
    "SELECT * FROM charge WHERE status = 'PENDING'",
    "SELECT * FROM notification WHERE send_at IS NOT NULL",
)
_LATEST = "SELECT organization_id, invoice_id, subscription_id FROM charge WHERE status = $1 ORDER BY id DESC LIMIT 20"
_PAY = "mutation($id: ID!) { invoicePay(input: {id: $id}) { errors { code } } }"
_WRITE = 'mutation { customerCreate(input: {name: "Ana Souza", email: "ana@example.com"}) { customer { id } } }'
_CANCEL = "mutation($id: ID!) { subscriptionCancel(id: $id) { errors { code } } }"


@dataclass(frozen=True)
class Plan:
    is_embedded: bool
    invoices: int
    kills: int
    is_hurried: bool  # with Retoma's leases and waits cut to a second or two

    @property
    def freeze_seconds(self) -> float:
        """Past the send-by time and the gateway's timeout, so that others take up the frozen worker's charges."""
        return 4.5 if self.is_hurried else 16

    @property
    def outage_seconds(self) -> float:
        return 1 if self.is_hurried else 4


class Inbox(MailServer):
    def __init__(self) -> None:
        super().__init__()
        self.received: list[tuple[str, float]] = []

    async def handle_DATA(self, server, session, envelope):
        self.received.append((re.search(rb"Message-ID:\s+<(\w+)@", envelope.content)[1].decode(), time.time()))
        return "250 OK"


class Chaos:
    def __init__(self, plan: Plan, directory: Path, stack: AsyncExitStack) -> None:
        self.plan, self.directory, self.stack = plan, directory, stack
        self.random, self.counts = Random(), Counter()
        self.gateway = GatewayServer(self.random)

    async def run(self) -> list[Violation]:
        await self._set_up()
        async with asyncio.TaskGroup() as tasks:
            killing = tasks.create_task(self._kill_while_charging())
            tasks.create_task(self._cause_outages(killing))
            for _ in range(2):
                tasks.create_task(self._act_as_merchant(killing))
        self.gateway.is_lossy = False
        for hour in (self.plan.kills, self.plan.kills + 24):  # a day on, whatever was given up is charged again
            await self._set_clocks(hour)
            try:
                await eventually(self._has_settled, seconds=LONGEST_CALM_SECONDS)
            except AssertionError as error:
                for sql in _UNSETTLED_ROWS:
                    error.add_note(f"{sql}: {[dict(row) for row in await self.database.fetch(f'{sql} LIMIT 3')]}")
                raise
        self.fleet.close()
        return await self._audit()

    async def _set_up(self) -> None:
        plan, stack = self.plan, self.stack
        self.client = await stack.enter_async_context(httpx.AsyncClient(timeout=5, trust_env=False))
        self.inbox = Inbox()
        self.inbox.start()
        stack.callback(self.inbox.stop)
        settings = await self._open_stores() | self.inbox.settings | {"secret_key": SECRET_KEY}
        self.database = Database(settings["database_url"])
        async with open_database(self.database.url):
            services, each = build_services(Settings(secret_key=SECRET_KEY)), -(-plan.invoices // SHOPS)
            self.keys = dict([await open_shop(services, number, each, plan.kills) for number in range(SHOPS)])
        server = await asyncio.start_server(self.gateway.serve, "127.0.0.1", 0, backlog=4096)
        stack.callback(server.abort_clients)
        stack.callback(server.close)
        # A worker may be frozen just after its last look at the send-by time, and the margin has to cover that.
        gateway = RemoteGateway(server.sockets[0].getsockname()[1], plan.freeze_seconds + LATEST_ARRIVAL)
        self.fleet = Fleet(self.directory, settings, gateway, plan.is_hurried)
        stack.callback(self.fleet.close)
        if plan.is_embedded:
            self.fleet.add_server()
        else:
            for _ in range(2):
                self.fleet.add_server("--no-worker")
            for _ in range(3):
                self.fleet.add_worker()
        await eventually(lambda: all(member.is_up for member in self.fleet.members), seconds=120)

    async def _open_stores(self) -> dict[str, str]:
        if self.plan.is_embedded:
            self.disk = Disk(self.directory / "disk", megabytes=50 + self.plan.invoices // 40)
            self.stack.callback(self.disk.close)
            return {"database_url": f"sqlite://{self.disk.path / 'retoma.sqlite3'}"}
        self.postgres, self.redis = Postgres(), RedisServer()
        self.stack.callback(self.postgres.remove)
        self.postgres.start()
        await self.redis.start()
        self.stack.callback(self.redis.stop)
        return {"database_url": await self.postgres.new_database(), "broker_url": self.redis.url}

    async def _kill_while_charging(self) -> None:
        for hour in range(1, self.plan.kills + 1):
            await eventually(self._killable, seconds=120)
            await self._set_clocks(hour)
            await self._a_charge_is_under_way()
            await asyncio.sleep(self.random.random() * 0.4)
            self.fleet.kill(victim := self.random.choice(await eventually(self._killable, seconds=120)))
            self.fleet.start(victim)
            self.counts["kills"] += 1
            await eventually(self._has_caught_up, seconds=120)

    def _killable(self) -> list[Member]:
        """It also does what a supervisor would, for a process that could not start in an outage."""
        for member in self.fleet.members:
            if not member.process.is_alive():
                assert not member.has_started, f"A running process gave up. See {member.log}"
                self.counts["starts refused in an outage"] += 1
                self.fleet.start(member)
        return [member for member in self.fleet.members if not member.is_frozen and member.is_up]

    async def _a_charge_is_under_way(self) -> None:
        self.gateway.charged.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.gateway.charged.wait(), 3)

    async def _has_caught_up(self) -> bool:
        """Roughly. Without this wait, a slow machine would see all its kills before most of its charges."""
        self._killable()
        with suppress(*Database.ERRORS):
            return (await self.database.fetch(_DUE))[0][0] <= 2 * self.plan.invoices / self.plan.kills
        return False

    async def _has_settled(self) -> bool:
        self._killable()
        await asyncio.sleep(0.3)
        with suppress(*Database.ERRORS):
            return (await self.database.fetch(_LOOSE_ENDS))[0][0] == 0
        return False

    async def _set_clocks(self, hour: int) -> None:
        """Directly, so that the workers find the work. `clockAdvance` would do it all in one web process."""

        async def is_set():
            self._killable()
            with suppress(*Database.ERRORS):
                return await self.database.fetch("UPDATE organization SET clock_at = $1 RETURNING id", at)

        at = START + HOUR * hour
        await eventually(is_set, seconds=120)

    async def _cause_outages(self, killing: asyncio.Task) -> None:
        """Each at least once, in turn, for as long as the kills go on."""
        outages = [self._freeze, self._stop_mail]
        outages += [self._fill_disk] if self.plan.is_embedded else [self._restart_redis, self._restart_postgres]
        while True:
            for outage in self.random.sample(outages, len(outages)):
                await self._a_charge_is_under_way()
                await outage()
                await asyncio.wait([killing], timeout=0 if self.plan.is_hurried else 12)
            if killing.done() or self.plan.is_hurried:
                return

    async def _freeze(self) -> None:
        def workers():
            return [member for member in self._killable() if "--no-worker" not in member.arguments]

        self.fleet.set_frozen(member := self.random.choice(await eventually(workers, seconds=120)), True)
        await asyncio.sleep(self.plan.freeze_seconds)
        self.fleet.set_frozen(member, False)
        self.counts["freezes"] += 1

    async def _stop_mail(self) -> None:
        self.inbox.stop()
        await asyncio.sleep(self.plan.outage_seconds)
        self.inbox.start()
        self.counts["mail outages"] += 1

    async def _restart_redis(self) -> None:
        self.redis.client.flushall()
        await asyncio.sleep(self.plan.outage_seconds / 2)
        self.redis.stop()
        await asyncio.sleep(self.plan.outage_seconds / 2)
        await self.redis.start()
        self.counts["Redis flushes and restarts"] += 1

    async def _restart_postgres(self) -> None:
        await asyncio.to_thread(self.postgres.stop, "immediate")  # as in a crash: it recovers from its log
        await asyncio.to_thread(self.postgres.start)
        self.counts["PostgreSQL restarts"] += 1

    async def _fill_disk(self) -> None:
        """It counts only once a write has failed. SQLite would go on for a while in the room that its log has."""
        has_bitten = False
        while not has_bitten:
            [member] = await eventually(self._killable, seconds=120)
            with suppress(*Database.ERRORS):
                await self.database.fetch("PRAGMA wal_checkpoint(TRUNCATE)")
            self.disk.fill(member.process.pid)
            await asyncio.sleep(self.plan.outage_seconds)
            with suppress(httpx.TransportError):
                answer = await self._post(next(iter(self.keys)), _WRITE)
                has_bitten = answer.is_server_error or "errors" in answer.json()
            self.disk.free(member.process.pid)
        self.counts["full disks" if self.disk.is_mounted else "file-size limits"] += 1

    async def _act_as_merchant(self, killing: asyncio.Task) -> None:
        """Pays and cancels by hand what the workers have only just charged, or are charging."""
        while not killing.done():
            await asyncio.sleep(0.3)
            with suppress(httpx.TransportError, *Database.ERRORS):
                charges = await self.database.fetch(_LATEST, self.random.choice(("PENDING", "FAILED")))
                for organization_id, invoice_id, subscription_id in self.random.sample(charges, len(charges) // 5):
                    document, target = self.random.choice([(_PAY, invoice_id)] * 9 + [(_CANCEL, subscription_id)])
                    await self._post(organization_id, document, id=target)

    async def _post(self, organization_id: str, document: str, **variables: str) -> httpx.Response:
        url = self.random.choice([member.url for member in self.fleet.members if member.url])
        headers = {"Authorization": f"Bearer {self.keys[organization_id]}"}
        return await self.client.post(
            f"{url}/graphql", json={"query": document, "variables": variables}, headers=headers
        )

    async def _audit(self) -> list[Violation]:
        tables = {name: await self.database.fetch(sql) for name, sql in QUERIES.items()}
        ledger, received = self.gateway.ledger, self.inbox.received
        # An e-mail is checked at most 5 s before it is sent, unless its sender is frozen in between.
        violations = audit(Evidence(tables, ledger, received, mail_slack=10 + self.plan.freeze_seconds))
        billed = {invoice["subscription_id"] for invoice in tables["invoices"]}
        if not len(billed) == len(tables["invoices"]) == len(tables["subscriptions"]):
            violations.append(Violation(UNSETTLED, "not every subscription has exactly one invoice"))
        self.counts.update(
            {
                "invoices": len(tables["invoices"]),
                "charges": len(ledger.entries),
                "captures": len(ledger.captures),
                "manual charges": sum(charge["origin"] == "MERCHANT" for charge in tables["charges"]),
                "cancellations": sum(item["status"] == "CANCELED" for item in tables["subscriptions"]),
                "charges looked up": len(self.gateway.looked_up),
                "events": len(tables["events"]),
                "e-mails": len(distinct := {notification_id for notification_id, _ in received}),
                "e-mails repeated": len(received) - len(distinct),
            }
        )
        return violations
