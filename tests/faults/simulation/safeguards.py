"""Ways to take one safeguard out of Retoma, to show that the simulation notices."""

from collections.abc import Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from unittest.mock import AsyncMock, patch

from tortoise.transactions import in_transaction

from retoma.gateways.abilities import Unpaid
from retoma.gateways.history import PaymentPage
from retoma.gateways.protocol import Fault
from retoma.outbox import mail
from retoma.outbox.events import EventType, publish
from retoma.outbox.webhooks import queue
from retoma.recovery import calling, claims, closing, payments, pipeline, reconciler, settling, transitions
from retoma.recovery.book import Book
from retoma.recovery.claims import Claimer
from retoma.recovery.settling import NOTHING_CHARGED, Outcome
from retoma.store.changes import Changes
from retoma.store.transactions import WRITER
from retoma.upkeep import restore_check, restore_detection
from tests.faults.audit import findings
from tests.faults.simulation.gateways import WithPix
from tests.faults.simulation.mix import PLAIN, Mix
from tests.faults.simulation.stripe_billing import StripeBilling


def _without_intent_first(world):
    """The gateway is called inside the claim's transaction, before it commits."""
    claim, replies = Claimer.claim, {}

    def claim_and_send(*arguments, **columns):
        made = claim(*arguments, **columns)
        replies[made.charge.id] = world.gateways.connected[made.charge.gateway].take(made.order)
        return made

    async def reply_of(services, organization, made):
        reply = replies[made.charge.id]
        return Outcome(made.charge, NOTHING_CHARGED if isinstance(reply, Fault) else reply)

    return [patch.object(Claimer, "claim", claim_and_send), *_instead_of_the_call(reply_of)]


def _without_lock_and_index(world):
    """What a transaction has read may change before it writes, and nothing refuses a second pending charge."""
    world.database.executescript(
        "DROP INDEX IF EXISTS charge_pending_invoice; DROP INDEX IF EXISTS charge_pending_subscription"
    )
    flush = Changes.flush

    @asynccontextmanager
    async def unlocked(name):
        await world.faults.cross("before a transaction")
        yield

    async def flush_later(changes):
        await world.faults.cross("before writing")
        async with in_transaction(WRITER):
            await flush(changes)

    return [patch.object(world.faults, "transaction", unlocked), patch.object(Changes, "flush", flush_later)]


def _without_send_by(world):
    """A worker sends its charge however long ago it claimed it."""

    async def call_whenever(services, organization, claim):
        claim.charge.send_by = datetime.max.replace(tzinfo=UTC)
        return await calling.call_gateway(services, organization, claim)

    return _instead_of_the_call(call_whenever)


def _without_look_up(world):
    """A charge that got no answer is taken to have failed."""

    async def assume(services, organization, charges):
        return [Outcome(charge, NOTHING_CHARGED) for charge in charges]

    return [patch.object(reconciler, "_ask", assume)]


def _without_margin(world):
    """The gateway's first "not found" is believed."""
    return [patch.object(gateway, "not_found_margin", None) for gateway in world.gateways.connected.values()]


def _without_pix_reads(world):
    return [patch.object(WithPix, "read_pix", AsyncMock(return_value=Unpaid()))]


def _without_card_blocks(world):
    return [patch.object(settling, "block_card", lambda *arguments: None)]


def _without_card_copies(world):
    return [patch.object(Book, "copies_of", lambda book, card: [card])]


def _without_pauses(world):
    return [patch.object(claims, "why_nobody_may_pay", lambda organization, customer: None)]


def _without_restore_check(world):
    return [patch.object(restore_check, "list_page", AsyncMock(return_value=PaymentPage([], None)))]


def _without_restore_wait(world):
    return [patch.object(restore_check, "_wait", lambda services, organization: timedelta())]


def _without_restore_detection(world):
    """No process compares the gateways' lists with the database."""
    return [patch.object(restore_detection, "search_gateway", AsyncMock(return_value=None))]


def _without_final_look(world):
    return [patch.object(restore_detection, "plan_final_look", AsyncMock())]


def _without_late_looks(world):
    return [patch.object(restore_check, "plan_late_looks", AsyncMock()), *_without_final_look(world)]


def _without_pix_first(world):
    return [patch.object(calling, "why_not_charge", AsyncMock(return_value=None))]


def _without_stop_on_cancel(world):
    return [patch.object(transitions, "_leave_alone", lambda *arguments: None)]


def _without_card_caps(world):
    return [patch.object(claims, "next_allowed_at", lambda brand, attempts, now, zone: now)]


def _without_one_event(world):
    def publish_most(changes, event_type, *arguments):
        if event_type is not EventType.INVOICE_PAID:
            publish(changes, event_type, *arguments)

    return [patch.object(closing, "publish", publish_most)]


def _without_mail_check(world):
    return [patch.object(mail, "reason_to_drop", lambda matter: None)]


def _without_reconciler(world):
    return [patch.object(reconciler, "look_up", AsyncMock())]


def _without_stripe_look(world):
    """A Stripe invoice is charged as it was last seen."""
    return [patch.object(calling, "why_not_send", AsyncMock(return_value=None))]


def _without_stripe_told(world):
    return [patch.object(StripeBilling, "mark_paid", AsyncMock())]


def _without_webhook_retries(world):
    return [patch.object(queue, "retry_wait", lambda *arguments: None)]


def _instead_of_the_call(call):
    return [patch.object(module, "call_gateway", call) for module in (pipeline, payments)]


class Removal(NamedTuple):
    patches: Callable
    finding: str  # what the simulation must then find
    mix: Mix = PLAIN  # seeds with only the features that the safeguard is for, so that it is found soon


_RESTORED = PLAIN._replace(restore=1, unannounced=0)
_UNANNOUNCED = PLAIN._replace(restore=1, unannounced=1, banks=((0.7, 0),))
_CUT_SHORT = _RESTORED._replace(stop_mid_charge=1)
_AT_STRIPE = PLAIN._replace(stripe=1, stripe_billing=1, card_at_pagarme=1)
_STOLEN = PLAIN._replace(reused_references=1, banks=((0, 0.5),))
_APPROVED = PLAIN._replace(banks=((0.7, 0),))

REMOVALS = {
    "intent-first": Removal(_without_intent_first, findings.DOUBLE_CHARGE, _APPROVED),
    "lock-and-index": Removal(_without_lock_and_index, findings.DOUBLE_CHARGE, _APPROVED),
    "send-by": Removal(_without_send_by, findings.DOUBLE_CHARGE, _APPROVED),
    "look-up": Removal(_without_look_up, findings.DOUBLE_CHARGE),
    "margin": Removal(_without_margin, findings.DOUBLE_CHARGE, _APPROVED),
    "pix-first": Removal(_without_pix_first, findings.DOUBLE_CHARGE),
    "restore-check": Removal(_without_restore_check, findings.DOUBLE_CHARGE, _RESTORED),
    "restore-wait": Removal(_without_restore_wait, findings.DOUBLE_CHARGE, _CUT_SHORT._replace(skipped_wait=0)),
    "restore-detection": Removal(_without_restore_detection, findings.DOUBLE_CHARGE, _UNANNOUNCED),
    "final-look": Removal(_without_final_look, findings.LOST_PAYMENT, _UNANNOUNCED._replace(stop_mid_charge=1)),
    "late-looks": Removal(_without_late_looks, findings.LOST_PAYMENT, _CUT_SHORT._replace(skipped_wait=1)),
    "pix-reads": Removal(_without_pix_reads, findings.LOST_PAYMENT),
    "stripe-told": Removal(_without_stripe_told, findings.LOST_PAYMENT, _AT_STRIPE),
    "stripe-look": Removal(_without_stripe_look, findings.FORBIDDEN_CHARGE, _AT_STRIPE),
    "card-blocks": Removal(_without_card_blocks, findings.FORBIDDEN_CHARGE),
    "card-copies": Removal(_without_card_copies, findings.FORBIDDEN_CHARGE, _STOLEN),
    "pauses": Removal(_without_pauses, findings.FORBIDDEN_CHARGE),
    "stop-on-cancel": Removal(_without_stop_on_cancel, findings.FORBIDDEN_CHARGE),
    "card-caps": Removal(_without_card_caps, findings.CAP_PASSED),
    "one-event": Removal(_without_one_event, findings.LOST_EVENT),
    "webhook-retries": Removal(_without_webhook_retries, findings.LOST_WEBHOOK, PLAIN._replace(endpoint=1)),
    "mail-check": Removal(_without_mail_check, findings.WRONG_EMAIL),
    "reconciler": Removal(_without_reconciler, findings.UNSETTLED),
}
