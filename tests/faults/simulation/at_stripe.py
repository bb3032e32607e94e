"""What happens at Stripe Billing without Retoma. It hears of that by a webhook, a poll, or the look before a charge."""

import asyncio
from datetime import timedelta

from retoma.gateways.protocol import Hint
from retoma.gateways.registry import STRIPE
from retoma.recovery.external.sources import go_live
from retoma.recovery.external.stripe_sync import SYSTEM, connect_stripe_billing, poll
from retoma.rules.money import Money
from retoma.rules.states import InvoiceStatus
from retoma.services import Services
from tests.faults.simulation.faults import DAY, HOUR
from tests.faults.simulation.stripe_billing import CUSTOMER, StripeBilling

SHARE_WITH_A_RETRY_OF_ITS_OWN = 0.2


class AtStripe:
    system = SYSTEM

    def __init__(self, world) -> None:
        self.world, self.random, self.organization = world, world.random, world.organization
        self.gateway = world.gateways.connected[STRIPE]
        self.billing = self.gateway.billing = StripeBilling(self.gateway, world.spawn, self._new_card())
        self.told = self.billing.told
        self.news = {self.renewal: 6, self.payment: 5, self.void: 2, self.new_card: 2}
        self.news |= {self.cancellation: 1.5, self.resumption: 1}

    async def connect(self, services: Services) -> None:
        self.renewal()
        await connect_stripe_billing(services, self.organization.id)
        await poll(services, self.organization.id)
        await self.go_live(services)

    def work_for(self, news):
        """It happens only when the work is done, so that it can fall in the middle of a charge."""

        async def happen(services: Services) -> None:
            news()

        return happen

    async def go_live(self, services: Services) -> None:
        await go_live(services, self.organization.id, SYSTEM, own_retries_are_off=True, confirmed_by="key")

    async def catch_up(self, services: Services) -> None:
        """Stripe repeats nothing. Within a day, a poll reads every invoice that may have changed."""
        await self.go_live(services)
        for seconds in (DAY, HOUR):  # the first look may only finish a poll that was cut short
            await asyncio.sleep(seconds)
            await self.world.look()

    def renewal(self) -> None:
        billing = self.billing
        if billing.has_ended or billing.is_paused:
            return
        invoice = billing.renew_and_fail(Money(self.random.randrange(100, 10_000), "BRL"))

        def retry() -> None:
            if invoice.retry_at and not billing.has_ended:
                billing.collect(invoice, billing.card_token, self.world.gateways.banks_answer())
            invoice.retry_at = None
            billing.tell(Hint(invoice_id=invoice.id))

        if self.random.random() < SHARE_WITH_A_RETRY_OF_ITS_OWN:
            seconds = self.random.choice((20, 5 * HOUR, 2 * DAY))
            invoice.retry_at = self.world.true_time() + timedelta(seconds=seconds)
            billing.after(seconds, retry)

    def payment(self) -> None:
        """On Stripe's own page, with the subscription's card or another."""
        token = self.random.choice((self.billing.card_token, self._new_card()))
        self.billing.collect(self._invoice(), token, self.world.gateways.banks_answer())

    def void(self) -> None:
        self.billing.close(self._invoice(), self.random.choice((InvoiceStatus.VOID, InvoiceStatus.UNCOLLECTIBLE)))

    def new_card(self) -> None:
        self.billing.change_subscription(card_token=self._new_card())

    def cancellation(self) -> None:
        self.billing.change_subscription(has_ended=True)

    def resumption(self) -> None:
        self.billing.change_subscription(is_paused=False)

    def _invoice(self):
        return self.random.choice(list(self.billing.invoices.values()))

    def _new_card(self) -> str:
        return self.gateway.token_of(self.world.new_card_token(CUSTOMER.external_id))
