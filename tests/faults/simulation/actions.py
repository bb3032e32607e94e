"""What merchants and subscribers do, through the use cases that the API and the portal call."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from retoma.accounts.links import link_token, new_link
from retoma.accounts.policies import PolicyEdit, update_policy
from retoma.billing.cards import attach_card
from retoma.gateways.registry import PAGARME
from retoma.outbox.webhooks.endpoints import update_endpoint
from retoma.recovery.card_swap import Submission, save_card
from retoma.recovery.external.sources import return_to_shadow
from retoma.recovery.invoice_controls import (
    mark_paid_elsewhere,
    stop_invoice_recovery,
    void_invoice,
)
from retoma.recovery.lapsed_recoveries import LapsedAction, resolve_lapsed_recoveries
from retoma.recovery.pausing import pause_charging, resume_charging
from retoma.recovery.payments import pay_invoice
from retoma.recovery.pix_offers import offer_pix
from retoma.recovery.statement import read_statement
from retoma.recovery.subscription_controls import (
    cancel_subscription,
    detach_card,
    reactivate_subscription,
    update_subscription,
)
from retoma.rules.money import Money
from retoma.rules.payers import PayerDetails
from retoma.rules.policy import BackoffSchedule, CustomSchedule, FinalAction, OnExpiry, OnHardDecline, OnRenewal, Policy
from retoma.rules.refusal import Refusal
from retoma.rules.states import SubscriptionStatus
from retoma.store.lookup import load_organization
from retoma.upkeep.found_payments import resolve_found_payment


class Person:
    """Acts on one subscription. A click may be doubled, so what must be the same both times is chosen first."""

    def __init__(self, world, subscription_id: str | None = None) -> None:
        self.world, self.random, self.organization = world, world.random, world.organization
        self.subscription_id = subscription_id or self.random.choice(world.subscription_ids)
        self.customer_id = world.owners[self.subscription_id]
        self.key = f"key {self.random.random()}"
        self.card = world.new_card_token(self.customer_id)

    async def pay(self, services) -> None:
        await pay_invoice(services, self.organization, await self._invoice_id(), idempotency_key=self.key)

    async def pay_with_no_key(self, services) -> None:
        await pay_invoice(services, self.organization, await self._invoice_id())

    async def pay_with_any_card(self, services) -> None:
        invoice_id = await self._invoice_id()
        await pay_invoice(services, self.organization, invoice_id, payment_method_id=await self._card_id())

    async def pay_again_and_again(self, services) -> None:
        for _ in range(9):
            with suppress(Refusal):
                await self.pay_with_no_key(services)

    async def save_in_portal(self, services) -> None:
        await self._give_card(services, self.subscription_id)

    async def pay_hosted_invoice(self, services) -> None:
        await self._give_card(services, await self._invoice_id())

    async def pay_by_pix(self, services) -> None:
        if statement := await self._open_link(services, invoice_id := await self._invoice_id()):
            code = await offer_pix(services, statement, invoice_id, PayerDetails())
            if code.text and self.random.random() < 0.8:
                self.world.spawn(self._pay_at_bank(code.id))

    async def cancel(self, services) -> None:
        await cancel_subscription(services, self.organization.id, self.subscription_id)

    async def reactivate(self, services) -> None:
        await reactivate_subscription(services, self.organization.id, self.subscription_id)

    async def suspend(self, services) -> None:
        await self._update(services, status=SubscriptionStatus.UNPAID)

    async def change_terms(self, services) -> None:
        soon = services.real_now() + timedelta(hours=self.random.choice((0.001, 20, 50)))
        price = Money(self.random.randrange(100, 10_000), "BRL")
        terms = {"price": price}, {"next_billing_at": soon}, {"ends_at": soon}
        await self._update(services, **self.random.choice(terms))

    async def change_card(self, services) -> None:
        card = await attach_card(services, await load_organization(self.organization.id), self.customer_id, self.card)
        await self._update(services, payment_method_id=card.id)

    async def detach(self, services) -> None:
        await detach_card(services, self.organization.id, await self._card_id())

    async def decide(self, services) -> None:
        await resolve_lapsed_recoveries(
            services, self.organization.id, self.random.choice(list(LapsedAction)), confirm_cancel=True
        )
        await self.review_payments(services)

    async def review_payments(self, services) -> None:
        """Carelessly: nothing is put right first."""
        doubted = "SELECT id FROM found_payment WHERE state = 'IN_DOUBT' ORDER BY id"
        for (payment_id,) in await self.world.query(doubted):
            await resolve_found_payment(services, self.organization.id, payment_id)

    async def shadow_a_while(self, services) -> None:
        await return_to_shadow(self.organization.id, self.world.other_system.system)
        await asyncio.sleep(self.random.choice((1, 3600, 90_000)))
        await self.world.other_system.go_live(services)

    async def close_by_hand(self, services) -> None:
        close = self.random.choice((void_invoice, mark_paid_elsewhere, stop_invoice_recovery))
        await close(services, self.organization.id, await self._invoice_id())

    async def change_policy(self, services) -> None:
        choice = self.random.choice
        values = {
            "schedule": choice((CustomSchedule((1,)), CustomSchedule((1, 1)), BackoffSchedule(2), Policy().schedule)),
            "retries_enabled": self.random.random() < 0.9,
            "final_action": choice(list(FinalAction)),
            "on_hard_decline": choice(list(OnHardDecline)),
            "on_renewal": choice(list(OnRenewal)),
            "on_expiry": choice(list(OnExpiry)),
            "use_backup_card": choice((False, True)),
            "email_reminders": choice((False, False, True)),
        }
        await update_policy(services, self.organization.id, PolicyEdit(values, confirm_cancel=True))

    async def pause_a_while(self, services) -> None:
        await pause_charging(services, self.organization.id)
        await asyncio.sleep(self.random.choice((1, 3600, 90_000)))
        await resume_charging(services, self.organization.id)

    async def move_new_cards(self, services) -> None:
        await self.world.connect(services, self.random.choice(list(self.world.gateways.connected)))

    async def disable_endpoint_a_while(self, services) -> None:
        for enabled, seconds in ((False, self.random.choice((1, 3600, 90_000))), (True, 0)):
            await update_endpoint(services, self.organization, self.world.endpoint_id, enabled=enabled)
            await asyncio.sleep(seconds)

    async def _invoice_id(self) -> str:
        """Mostly the one that is owed."""
        choices = "SELECT id FROM invoice WHERE subscription_id = ? ORDER BY status <> 'OPEN', id LIMIT 2"
        ids = [row["id"] for row in await self.world.query(choices, self.subscription_id)] or ["in_none"]
        return ids[0 if self.random.random() < 0.8 else -1]

    async def _open_link(self, services, target_id: str):
        link = new_link(services, self.organization, target_id, None)
        return await read_statement(services, link_token(services, link))

    async def _give_card(self, services, target_id: str) -> None:
        if statement := await self._open_link(services, target_id):
            submission = Submission(self.key, statement.invoice and statement.invoice.id, self.random.random() < 0.5)
            await save_card(services, statement, submission, self.card)

    async def _card_id(self) -> str:
        cards = await self.world.query(
            "SELECT id FROM payment_method WHERE customer_id = ? ORDER BY id", self.customer_id
        )
        return self.random.choice(cards)["id"]

    async def _update(self, services, **changes) -> None:
        await update_subscription(services, self.organization.id, self.subscription_id, **changes)

    async def _pay_at_bank(self, pix_id: str) -> None:
        await asyncio.sleep(self.random.choice((0.1, 20, 1790)))
        self.world.gateways.connected[PAGARME].pay_pix(pix_id)


WEIGHTS = {
    Person.pay: 5,
    Person.pay_with_no_key: 5,
    Person.pay_with_any_card: 1.5,
    Person.save_in_portal: 6,
    Person.pay_hosted_invoice: 3,
    Person.pay_by_pix: 4,
    Person.cancel: 1.5,
    Person.reactivate: 0.5,
    Person.suspend: 0.5,
    Person.change_terms: 1.5,
    Person.change_card: 1,
    Person.detach: 0.7,
    Person.decide: 1.5,
    Person.close_by_hand: 1.5,
    Person.change_policy: 1.5,
    Person.pause_a_while: 0.7,
}
