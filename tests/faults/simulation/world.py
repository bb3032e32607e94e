"""One seed: a merchant, a few days of faults, and then calm until all has settled."""

import asyncio
import sqlite3
from datetime import datetime, timedelta
from functools import partial

from retoma.accounts import connections
from retoma.accounts.organizations import create_organization
from retoma.billing.cards import attach_card
from retoma.billing.customers import create_customer
from retoma.billing.subscriptions import create_subscription
from retoma.gateways.registry import PAGARME, STRIPE
from retoma.outbox import mail
from retoma.outbox.webhooks.endpoints import create_endpoint, update_endpoint
from retoma.outbox.webhooks.fan_out import endpoints_with_work
from retoma.recovery.pausing import resume_charging
from retoma.rules.money import Money
from retoma.rules.states import BillingInterval
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import load_organization
from retoma.store.models import PaymentMethod
from tests.faults.audit import ONCE_CALM, audit
from tests.faults.audit.evidence import QUERIES, Evidence, Reports, Restore
from tests.faults.audit.findings import UNSETTLED, Violation
from tests.faults.simulation import witness
from tests.faults.simulation.actions import WEIGHTS, Person
from tests.faults.simulation.at_stripe import AtStripe
from tests.faults.simulation.faults import DAY, HOUR, MINUTE
from tests.faults.simulation.installation import Installation, Node
from tests.faults.simulation.mix import Mix
from tests.faults.simulation.other_system import CUSTOMER, OtherSystem
from tests.faults.simulation.outside import (
    EPOCH,
    MAX_CLOCK_ERROR,
    now,
)
from tests.faults.simulation.restores import back_up_and_restore

ROUNDS = 3
CALM_LOOKS = 30

_NEVER_DIALLED = "https://shop.example.com/hooks"
_REPORTED = "SELECT id, customer_id FROM subscription WHERE billed_by IS NOT NULL"
_NEXT_DUE = "SELECT min(due_at) FROM subscription"
_NEXT_LOOSE_END = """
    SELECT min(at) FROM (SELECT reconcile_at AS at FROM charge UNION ALL SELECT send_at FROM notification
    UNION ALL SELECT poll_at FROM pix_code UNION ALL SELECT fault_probe_at FROM organization
    UNION ALL SELECT restored_from FROM organization UNION ALL SELECT ask_at FROM found_payment
    UNION ALL SELECT look_at FROM late_look UNION ALL SELECT due_at FROM stripe_write
    UNION ALL SELECT next_attempt_at FROM webhook_delivery
    UNION ALL SELECT created_at FROM found_payment WHERE state IN ('NEW', 'IN_DOUBT')) ends"""


class World(Installation):
    person = Person
    weights = WEIGHTS
    spreads = (0.1, 0.5, 14)  # seconds, over which the people who act together are spread

    def __init__(self, seed: int, database: sqlite3.Connection | None, mix: Mix) -> None:
        super().__init__(seed, database, mix)
        self.reuses_references = self.has(self.mix.reused_references)
        self.subscription_ids: list[str] = []
        self.owners: dict[str, str] = {}  # each subscription's customer
        self.committed_at: dict[str, float] = {}  # by event, where a transaction takes time
        self.other_system: OtherSystem | AtStripe | None = None
        self.endpoint_id: str | None = None
        self.restores: list[Restore] = []

    async def run(self) -> list[Violation]:
        with self._wired():
            await self._open_shop()
            backup_round = self.random.randrange(ROUNDS) if self.has(self.mix.restore) else None
            for number in range(ROUNDS):
                await self._round(has_backup=number == backup_round)
            await self._calm()
            return await self.audit(ONCE_CALM) + self.errors

    @property
    def figures(self) -> dict[str, int]:
        ledger = self.gateways.ledger
        done = {"charges": ledger.entries, "captures": ledger.captures, "Pix payments": ledger.paid_pix}
        told = {"e-mails": self.mail.received, "webhooks": self.endpoint.received}
        counts = {name: len(items) for name, items in (done | told).items()}
        return {**self.faults.counts, **counts, "seeds": 1}

    async def audit(self, checks) -> list[Violation]:
        tables = {name: await self.query(sql) for name, sql in QUERIES.items()}
        slack = mail.BATCH_TIME.total_seconds() + 2 * MAX_CLOCK_ERROR * bool(self.faults.counts["clock step"])
        reports = self.other_system.told if self.other_system else Reports()
        ledger, received = self.gateways.ledger, self.mail.received
        evidence = Evidence(tables, ledger, received, slack, self.restores, reports, self.committed_at)
        evidence.webhooks = self.endpoint.received if self.endpoint_id else None
        return audit(evidence, checks) + await witness.testimony(self.query)

    def new_card_token(self, customer_id: str) -> str:
        """Now and then the same plastic, saved again. Some gateways then give the reference that they gave before."""
        plastic = self.random.choice(("mastercard/a", "mastercard/a", "mastercard/b", "visa/c"))
        return f"{plastic}/{customer_id}-{0 if self.reuses_references else self.random.getrandbits(32)}"

    async def subscribe(self, services: Services, customer_id: str, card_id: str, first_at: datetime) -> None:
        subscription = await create_subscription(
            services,
            self.organization,
            customer_id=customer_id,
            price=Money(self.random.randrange(100, 10_000), "BRL"),
            interval=BillingInterval.DAY,
            interval_count=self.random.choice((1, 2, 30)),
            next_billing_at=first_at,
            payment_method_id=card_id if self.random.random() < 0.95 else None,
        )
        self.subscription_ids.append(subscription.id)
        self.owners[subscription.id] = customer_id

    async def connect(self, services: Services, gateway: str) -> None:
        """It takes the new cards from now on."""
        await connections._save(services, self.organization.id, gateway, "", takes_new_cards=True)

    async def look(self) -> None:
        self._on_a_node(lambda node: node.ticker.look())
        await _others_finish()

    def stir(self, people: tuple[int, ...]) -> None:
        self._upset_clocks()
        for _ in range(self.random.choice((1, 2))):
            self._on_a_node(lambda node: node.ticker.look(), self.random.random() * 0.1)
        for _ in range(self.random.choice(people)):
            self._act()

    async def _open_shop(self) -> None:
        services, choice = self.operator, self.random.choice
        self.has_webhooks = choice((False, True))
        self.organization, _ = await create_organization(services, "Clube do Café", timezone="America/Sao_Paulo")
        self.gateways.organization_id = self.organization.id
        if self.has(self.mix.endpoint):
            self.endpoint_id = (await create_endpoint(services, self.organization, url=_NEVER_DIALLED))[0].id
        for gateway in self.random.sample(list(connected := self.gateways.connected), len(connected)):
            await self.connect(services, gateway)
        self.organization = await load_organization(self.organization.id)
        details = {"name": CUSTOMER.name, "email": CUSTOMER.email, "external_id": CUSTOMER.external_id}
        customer = await create_customer(services, self.organization, **details)
        card = await self._give_subscriptions(customer.id)
        await Person(self).change_policy(services)
        if STRIPE in connected and self.has(self.mix.stripe_billing):
            self.other_system = AtStripe(self)
        elif self.has(self.mix.another_system):
            self.other_system = OtherSystem(self, customer.id, card.token)
        if self.other_system:
            await self.other_system.connect(services)
            [(reported_id, self.owners[reported_id])] = await self.query(_REPORTED)
            self.subscription_ids += [reported_id] * 3
            if self.has(self.mix.card_at_pagarme):
                await self.connect(services, PAGARME)
                await Person(self, reported_id).change_card(services)

    async def _give_subscriptions(self, customer_id: str) -> PaymentMethod:
        """Gives the card that they share."""
        card = await attach_card(self.operator, self.organization, customer_id, self.new_card_token(customer_id))
        for _ in range(self.random.choice((1, 2))):
            await self.subscribe(self.operator, customer_id, card.id, EPOCH + timedelta(hours=1))
        return card

    async def _round(self, *, has_backup: bool) -> None:
        """People act just as work falls due, since that is when they can collide with it."""
        await asyncio.sleep(min(await self._wait_for(_NEXT_DUE) or 0, 2 * DAY))
        if has_backup:
            backup_after = self.random.choice((0, 0.3, 20)) * self.random.random()
            restore_after = self.random.choice((0.5, 30, HOUR, 2 * DAY, 4 * DAY)) * self.random.random()
            self.spawn(back_up_and_restore(self, backup_after, restore_after))
        for wait, people in ((15, (0, 1, 2, 3)), (15 * MINUTE, (0, 0, 1)), (3 * HOUR, (0, 1, 1))):
            self.stir(people)
            await asyncio.sleep(wait)

    def _act(self) -> None:
        # Only a card that is always declined can reach its cap.
        weights = self.weights | {Person.pay_again_and_again: 0.5 if self.gateways.approval_rate else 5}
        weights[Person.move_new_cards] = 2 * (len(self.gateways.connected) > 1)
        weights[Person.disable_endpoint_a_while] = 1.5 * bool(self.endpoint_id)
        news = self.other_system.news if self.other_system else {}
        weights |= news | {Person.shadow_a_while: 1.5 * bool(news)}
        [action] = self.random.choices(list(weights), list(weights.values()))
        if action in news:
            name, subject = f"{self.other_system.system.lower()} {action.__name__}", "its subscription"
            work = self.other_system.work_for(action)
        else:
            person = self.person(self)
            name, subject, work = action.__name__, person.subscription_id, partial(action, person)

        async def act(node: Node) -> None:
            self.faults.note(f"{name} on {subject}")
            self.faults.counts[name] += 1
            await work(node.services)

        delay = self.random.random() * self.random.choice(self.spreads)
        for _ in range(self.random.choice((1, 1, 2))):
            self._on_a_node(act, delay + self.random.random() * self.random.choice((0.01, 0.3)))

    async def _calm(self) -> None:
        self.faults.stop()
        self.faults.note("the faults stop")
        await _others_finish()
        await resume_charging(self.operator, self.organization.id)
        if self.other_system:
            await self.other_system.catch_up(self.operator)
        for look in range(CALM_LOOKS):
            await self._offer_events()
            loose_end, due = await self._wait_for(_NEXT_LOOSE_END), await self._wait_for(_NEXT_DUE)
            if loose_end is None and due != 0:
                break
            await asyncio.sleep((loose_end or 0) + 45 * MINUTE * (1 + look))
            await self.look()
            if isinstance(self.other_system, AtStripe):  # its e-mail waited for that look's poll
                await asyncio.sleep(6 * MINUTE)
                await self.look()
            await Person(self).review_payments(self.operator)
        else:
            self.errors.append(Violation(UNSETTLED, f"there is still work after {CALM_LOOKS} looks"))
        for node in self.nodes:
            lane = node.services.lanes[self.organization.id]
            if not node.process.is_dead and (lane.in_flight or lane.is_claiming):
                self.errors.append(Violation(UNSETTLED, f"{node.process.name} is idle, and believes {lane}"))

    async def _offer_events(self) -> None:
        """Those that the last look made. Failures days apart may have had the endpoint disabled."""
        if self.endpoint_id:
            await update_endpoint(self.operator, self.organization, self.endpoint_id, enabled=True)
        for _ in range(CALM_LOOKS):
            if any([await endpoints_with_work(self.operator, failing=failing) for failing in (False, True)]):
                await self.look()
            else:
                break

    async def _wait_for(self, sql: str) -> float | None:
        [(at,)] = await self.query(sql)
        return at and max(0, (rows.instant(at) - EPOCH).total_seconds() - now())


async def _others_finish() -> None:
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others)
