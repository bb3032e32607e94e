"""A billing system that keeps one subscription itself. Its reports come late, twice and out of order."""

from collections.abc import Awaitable, Callable
from functools import partial

from retoma.gateways.reports import ReportedCustomer, ReportedSubscription
from retoma.recovery.external import reporting
from retoma.recovery.external.sources import go_live
from retoma.rules.declines import RawDecline
from retoma.rules.money import Money
from retoma.services import Services
from tests.faults.audit.evidence import Reports

CUSTOMER = ReportedCustomer("user-7", "Ana Souza", "ana@example.com")
_SUBSCRIPTION = ReportedSubscription("plan-7")

Report = Callable[[Services], Awaitable[object]]


class OtherSystem:
    """Each method decides what has happened, and gives the report of it."""

    system = reporting.SYSTEM

    def __init__(self, world, customer_id: str, card_token: str) -> None:
        self.world, self.random, self.card_token = world, world.random, card_token
        self.organization, self.customer_id, self.told = world.organization, customer_id, Reports()
        self.reports: list[Report] = []
        self.invoice_ids: list[str] = []
        self.news = {self.failure: 4, self.payment: 2, self.void: 1, self.cancellation: 0.3, self.repeat: 2}

    async def connect(self, services: Services) -> None:
        await self.go_live(services)
        await self.failure()(services)

    def work_for(self, news) -> Report:
        return news()

    def failure(self) -> Report:
        self.invoice_ids.append(invoice_id := f"inv-{len(self.invoice_ids)}")
        if self.random.random() < 0.2:
            self.card_token = self.world.new_card_token(self.customer_id)
        total, decline = Money(self.random.randrange(100, 10_000), "BRL"), RawDecline("insufficient_funds")
        failure = reporting.Failure(
            invoice_id, CUSTOMER, _SUBSCRIPTION, total, self.world.true_time(), self.card_token, decline
        )
        self.told.failed_at[invoice_id] = failure.failed_at.timestamp()
        return self._keep(partial(reporting.report_failure, organization=self.organization, failure=failure))

    def payment(self) -> Report:
        invoice_id, payment_id = self.random.choice(self.invoice_ids), f"payment-{len(self.reports)}"
        self.told.payments[invoice_id].add(payment_id)
        return self._about(reporting.report_payment, invoice_id, payment_id=payment_id)

    def void(self) -> Report:
        self.told.voids.add(invoice_id := self.random.choice(self.invoice_ids))
        return self._about(reporting.report_void, invoice_id)

    def cancellation(self) -> Report:
        return self._about(reporting.report_cancellation, _SUBSCRIPTION.external_id)

    def repeat(self) -> Report:
        return self.random.choice(self.reports)

    async def go_live(self, services: Services) -> None:
        await go_live(services, self.organization.id, self.system, own_retries_are_off=True, confirmed_by="key")

    async def catch_up(self, services: Services) -> None:
        """It cannot know which reports were lost."""
        await self.go_live(services)
        for report in self.random.sample(self.reports, len(self.reports)):
            await report(services)

    def _about(self, report, external_id: str, **more: str) -> Report:
        return self._keep(partial(report, organization_id=self.organization.id, external_id=external_id, **more))

    def _keep(self, report: Report) -> Report:
        self.reports.append(report)
        return report
