"""A merchant's manual charge: the pipeline with a batch of one."""

import asyncio

from retoma.accounts.idempotency import stored_key
from retoma.billing.cards import card_on_file
from retoma.gateways.protocol import Fault
from retoma.recovery.book import begin_batch, invoice_book
from retoma.recovery.calling import call_gateway, settle_calls
from retoma.recovery.claims import Claim, Claimer, refuse_unless_payable
from retoma.recovery.closing import commit
from retoma.recovery.pipeline import follow_up
from retoma.recovery.settling import NotSent, Outcome
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.states import ChargeOrigin
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import find
from retoma.store.models import Charge, Organization
from retoma.store.transactions import atomic, uninterrupted

POLL_SECONDS = 0.05


@uninterrupted
async def pay_invoice(
    services: Services,
    organization: Organization,
    invoice_id: str,
    *,
    payment_method_id: str | None = None,
    idempotency_key: str | None = None,
) -> Charge:
    """A decline is a result, not a refusal. It moves no step, and a named card does not become the default."""
    key = None if idempotency_key is None else stored_key(organization.id, idempotency_key)
    claim = await _claim(services, organization.id, invoice_id, payment_method_id, key)
    reply = (await carry_out(services, organization, claim)).reply if isinstance(claim, Claim) else None
    if charge := await answered(services, claim.charge if isinstance(claim, Claim) else claim):
        return charge
    why = reply if isinstance(reply, NotSent) else NotSent(reply.detail) if isinstance(reply, Fault) else NotSent()
    raise Refusal(why.code, f"Nothing was charged. {why.detail}")


async def carry_out(services: Services, organization: Organization, claim: Claim) -> Outcome:
    outcome = await call_gateway(services, organization, claim)
    await settle_calls(services, organization, [outcome])
    await follow_up(services, organization.id, claim.charge.subscription_id)
    return outcome


async def answered(services: Services, charge: Charge) -> Charge | None:
    """The charge once its call has come back, whoever made it. None if it was never sent."""
    while (current := await find(Charge, charge.organization_id, charge.id)) and current.is_in_flight:
        if charge.reconcile_at is None or services.real_now() > charge.reconcile_at:
            break
        await asyncio.sleep(POLL_SECONDS)
    return current


@atomic
async def _claim(
    services: Services, organization_id: str, invoice_id: str, card_id: str | None, key: str | None
) -> Claim | Charge:
    """Gives the first charge instead, if the key has been used."""
    request = f"{invoice_id} {card_id}"
    if key is not None:
        await rows.lock_names([f"{organization_id}:pay:{key}"])
        for first in await rows.select(Charge, "organization_id = ? AND idempotency_key = ?", organization_id, key):
            if first.idempotency_input != request:
                raise invalid("idempotency_key", "That idempotency key was used for another invoice or card.")
            return first
    batch = await begin_batch(services, organization_id)
    book, invoice = await invoice_book(batch, invoice_id)
    refuse_unless_payable(book, invoice)
    card = book.default_card if card_id is None else await card_on_file(organization_id, invoice.customer_id, card_id)
    claim = (await Claimer.of(batch)).claim_by_hand(
        book, invoice, card, ChargeOrigin.MERCHANT, idempotency_key=key, idempotency_input=key and request
    )
    await commit(batch)
    return claim
