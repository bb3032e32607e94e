"""The current result of a card submission."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from retoma.recovery.card_swap import setup_id_for
from retoma.recovery.payments import answered
from retoma.recovery.statement import Statement
from retoma.rules.refusal import ErrorCode
from retoma.rules.states import ChargeOrigin, ChargeStatus, LinkKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import find
from retoma.store.models import CardSetup, Charge, Invoice, PaymentMethod, Subscription

RECEIPT_SPAN = timedelta(minutes=15)  # a later charge is not part of the submission

_PORTAL_CHARGES = "customer_id = ? AND payment_method_id = ? AND origin = 'PORTAL' AND status <> 'PENDING' ORDER BY id"
_FOLLOWING_CHARGES = """
    customer_id = ? AND subscription_id = ? AND id > ? AND created_at <= ? AND status <> 'PENDING'
    AND (payment_method_id = ? OR origin = 'RENEWAL') ORDER BY id"""


class Result(Enum):
    NOT_FINISHED = auto()  # no card came back from the gateway's page
    NOT_TAKEN = auto()  # the subscription was cancelled or suspended meanwhile
    SAVED = auto()  # and nothing was charged
    PAID = auto()
    ALREADY_PAID = auto()  # some other way, or voided
    CHANGED = auto()  # what is owed is no longer what the page showed, and nothing was charged
    DECLINED = auto()
    PROCESSING = auto()  # the gateway has this card's charge
    SCHEDULED = auto()  # the charge has not been sent yet, and will be
    CHARGE_PENDING = auto()  # an earlier charge is still processing, and this card was not charged
    CARD_LIMIT = auto()
    PAUSED = auto()  # in the portal, the card is charged when charging resumes
    UNAVAILABLE = auto()  # the gateway could not be reached, and nothing was charged
    NOT_CHARGED = auto()  # the pause or the earlier charge has ended, or another card has replaced this one


@dataclass(frozen=True, slots=True)
class FollowingCharge:
    """A settled charge of a failed invoice or a queued renewal, after the submission's first charge."""

    charge: Charge
    invoice: Invoice
    card: PaymentMethod


@dataclass(frozen=True, slots=True)
class Receipt:
    result: Result
    card: PaymentMethod | None = None
    invoice: Invoice | None = None
    charge: Charge | None = None
    allowed_at: datetime | None = None
    following: tuple[FollowingCharge, ...] = ()
    other_subscriptions: tuple[Subscription, ...] = ()  # the selected ones that use the card now


_CHARGE_RESULTS = {ChargeStatus.SUCCEEDED: Result.PAID, ChargeStatus.FAILED: Result.DECLINED}


async def read_receipt(services: Services, statement: Statement, setup_id: str) -> Receipt | None:
    """How a submission through this link turned out, as things stand now. None if there was none."""
    organization_id = statement.organization.id
    setup = await find(CardSetup, organization_id, setup_id)
    if setup is None or setup.target_id != statement.link.target_id:
        return None
    if not setup.is_complete:
        return Receipt(Result.NOT_FINISHED)
    card_id, invoice_id = setup.payment_method_id or "", setup.shown_invoice_id or ""
    # The invoice is read first: a claim in between clears `owed_charge`, and is then found among the charges.
    invoice = await find(Invoice, organization_id, invoice_id)
    charges = await rows.select(Charge, "invoice_id = ? AND payment_method_id = ? ORDER BY id", invoice_id, card_id)
    charge = next(iter(charges), None)
    if charge is not None and charge.is_in_flight:
        charge, invoice = await answered(services, charge), await find(Invoice, organization_id, invoice_id)
    card = await find(PaymentMethod, organization_id, card_id)
    others = await rows.select_by_id(Subscription, setup.other_subscription_ids or ())
    return Receipt(
        _CHARGE_RESULTS.get(charge.status, Result.PROCESSING)
        if charge
        else _explain_no_charge(statement, setup, invoice),
        card,
        invoice,
        charge,
        setup.allowed_at,
        await _list_following_charges(setup, charge),
        tuple(other for other in others.values() if other.payment_method_id == card_id),
    )


async def find_next_form_id(services: Services, statement: Statement, form_id: str) -> str:
    """For a gateway's card page: a form whose last card is neither paid nor processing opens another page."""
    while receipt := await read_receipt(
        services, statement, setup_id := setup_id_for(services, statement.link, form_id)
    ):
        if receipt.result in (Result.NOT_FINISHED, Result.PAID, Result.PROCESSING):
            break
        form_id = setup_id
    return form_id


async def _list_following_charges(setup: CardSetup, first: Charge | None) -> tuple[FollowingCharge, ...]:
    """`first` is None if the first invoice was paid some other way, which leaves the others to be charged."""
    if first is None:
        charges = await rows.select(Charge, _PORTAL_CHARGES, setup.customer_id, setup.payment_method_id or "")
    elif first.status is ChargeStatus.SUCCEEDED and first.subscription_id is not None:
        until = (first.settled_at or first.created_at) + RECEIPT_SPAN
        filters = (first.customer_id, first.subscription_id, first.id, until, first.payment_method_id)
        charges = await rows.select(Charge, _FOLLOWING_CHARGES, *filters)
    else:
        return ()
    invoices = await rows.select_by_id(Invoice, (charge.invoice_id for charge in charges))
    cards = await rows.select_by_id(PaymentMethod, (charge.payment_method_id for charge in charges))
    return tuple(FollowingCharge(item, invoices[item.invoice_id], cards[item.payment_method_id]) for item in charges)


def _explain_no_charge(statement: Statement, setup: CardSetup, invoice: Invoice | None) -> Result:
    if invoice is not None and not invoice.status.is_payable:
        return Result.ALREADY_PAID
    if setup.payment_method_id is None:
        return Result.NOT_TAKEN
    if setup.refusal is ErrorCode.CONFIRMATION_REQUIRED:
        return Result.CHANGED
    if setup.refusal is ErrorCode.CARD_LIMIT:
        return Result.CARD_LIMIT
    has_pending_charge = any(line.is_pending for line in statement.unpaid_lines)
    if statement.link.kind is LinkKind.HOSTED_INVOICE:
        if setup.refusal is ErrorCode.CHARGE_PENDING:
            return Result.CHARGE_PENDING if has_pending_charge else Result.NOT_CHARGED
        if setup.refusal is ErrorCode.CHARGING_PAUSED:
            return Result.PAUSED if statement.is_paused else Result.NOT_CHARGED
        return Result.UNAVAILABLE
    if statement.card is None or statement.card.id != setup.payment_method_id:
        return Result.NOT_CHARGED
    if invoice is None or invoice.owed_charge is not ChargeOrigin.PORTAL:
        return Result.SAVED
    if has_pending_charge:
        return Result.CHARGE_PENDING
    return Result.PAUSED if statement.is_paused else Result.SCHEDULED
