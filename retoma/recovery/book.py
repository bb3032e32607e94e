"""A book is all that one lock guards: a subscription (or a lone invoice), its unpaid invoices and its cards.

A batch is the books of one transaction. Locks are always taken in this order: the organization (shared),
subscriptions, lone invoices, customers (for their cards too), external ids or card keys, and last the event counter.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from retoma.accounts.policies import policy_of, policy_versions
from retoma.accounts.timings import fitted_timing
from retoma.gateways.pagarme.orders import CURRENCY as PAGARME_CURRENCY
from retoma.gateways.registry import PAGARME, STRIPE
from retoma.insights.learning import late_payment_days
from retoma.insights.routing import Routing, load_routing
from retoma.outbox.events import EventType
from retoma.rules.calendar import card_expires_at
from retoma.rules.declines import REVOKED
from retoma.rules.policy import OnRenewal, Policy
from retoma.rules.states import BillingSystem, InvoiceStatus, NotificationKind
from retoma.rules.steps import Pause
from retoma.rules.timing import Timing
from retoma.services import Services
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.lookup import lock_customers, lock_organization, require
from retoma.store.models import Charge, Customer, Invoice, Organization, PaymentMethod, Recovery, Subscription
from retoma.store.models.base import Owned, Record, by_id
from retoma.store.transactions import is_in_transaction


class Notice(NamedTuple):
    """The one e-mail that a transition sends about an invoice."""

    kind: NotificationKind
    decline_code: str | None = None
    card_id: str | None = None


@dataclass(slots=True)
class Batch:
    services: Services
    organization: Organization
    now: datetime
    real_now: datetime
    zone: ZoneInfo
    changes: Changes = field(default_factory=Changes)
    policies: dict[int, Policy] = field(default_factory=dict)
    routing: Routing | None = None  # only with segments or a running experiment
    timing: Timing | None = None  # only with a learned schedule, once it has been fitted
    paid_on: dict[str, list[date]] = field(default_factory=dict)  # with it, each customer's late payments
    books: list[Book] = field(default_factory=list)
    reported: set[str] = field(default_factory=set)  # records changed on another system's word: no news to it
    collected: set[str] = field(default_factory=set)  # invoices paid by a charge of Retoma's that a restore had lost

    @classmethod
    def of(cls, services: Services, organization: Organization) -> Batch:
        return cls(services, organization, services.now(organization), services.real_now(), organization.zone)

    @property
    def current_policy(self) -> Policy:
        return self.policies[self.organization.policy_version]


@dataclass(slots=True)
class Book:
    batch: Batch
    customer: Customer
    subscription: Subscription | None
    cards: dict[str, PaymentMethod]  # all of the customer's, oldest first
    invoices: list[Invoice]  # oldest first
    recoveries: dict[str, Recovery]  # by invoice
    pending: Charge | None

    # What this transaction has to tell, once the state is final.
    events: list[tuple[EventType, Owned]] = field(default_factory=list)
    notices: dict[str, Notice] = field(default_factory=dict)  # by invoice
    step_is_parked: bool = False
    step_parked_until: datetime | None = None

    def invoice(self, invoice_id: str) -> Invoice:
        return next(invoice for invoice in self.invoices if invoice.id == invoice_id)

    @property
    def active_recovery(self) -> Recovery | None:
        for recovery in self.recoveries.values():
            if recovery.status.is_active:
                return recovery
        return None

    def active_recovery_of(self, invoice: Invoice) -> Recovery | None:
        recovery = self.recoveries.get(invoice.id)
        return recovery if recovery and recovery.status.is_active else None

    def policy_of(self, recovery: Recovery | None) -> Policy:
        return self.batch.current_policy if recovery is None else self.batch.policies[recovery.policy_version]

    @property
    def policy(self) -> Policy:
        return self.policy_of(self.active_recovery)

    @property
    def queue(self) -> list[Invoice]:
        return [invoice for invoice in self.invoices if invoice.is_queued]

    @property
    def owing(self) -> Invoice | None:
        return next((invoice for invoice in self.invoices if invoice.owed_charge), None)

    @property
    def invoices_with_pix_codes(self) -> list[Invoice]:
        return [invoice for invoice in self.invoices if invoice.has_pix_codes and invoice.status.is_payable]

    @property
    def may_lack_a_payment(self) -> bool:
        """One that a restore has lost."""
        organization = self.batch.organization
        is_verified = self.batch.services.restore_guard.is_verified(organization)
        return not is_verified or organization.restored_from is not None or self.customer.held_since is not None

    @property
    def ending_recovery(self) -> Recovery | None:
        """The one whose final action waits only for word of a payment. All other work waits with it."""
        recovery = self.active_recovery
        is_due = recovery is not None and recovery.ending_since is not None
        return recovery if is_due and self.pending is None and self.owing is None and not self.in_shadow else None

    @property
    def is_in_flight(self) -> bool:
        return self.pending is not None and self.pending.is_in_flight

    @property
    def has_failed_invoice(self) -> bool:
        return any(invoice.status is InvoiceStatus.OPEN and invoice.id in self.recoveries for invoice in self.invoices)

    def is_being_charged(self, invoice_id: str) -> bool:
        return self.pending is not None and self.pending.invoice_id == invoice_id

    @property
    def pause(self) -> Pause | None:
        return self.get_pause(is_probe=False)

    def get_pause(self, *, is_probe: bool) -> Pause | None:
        organization, held_since = self.batch.organization, self.customer.held_since
        card = self.usable_card if organization.fault_gateway or organization.circuit_probe_at else None
        pause = organization.pause_at(card.gateway if card else self.gateway_for_new_card(None), is_probe=is_probe)
        return pause or (None if held_since is None else Pause(held_since, by_merchant=False))

    def gateway_for_new_card(self, invoice: Invoice | None) -> str | None:
        """Stripe Billing can renew only with a card that Stripe holds, and Pagar.me charges only in reais."""
        usual, subscription = self.batch.organization.gateway, self.subscription
        is_stripes = subscription is not None and subscription.billed_by is BillingSystem.STRIPE_BILLING
        is_beyond_pagarme = usual == PAGARME and any(
            p.currency != PAGARME_CURRENCY for p in (invoice, subscription) if p
        )
        return STRIPE if is_stripes or is_beyond_pagarme else usual

    @property
    def in_shadow(self) -> bool:
        return self.subscription is not None and self.subscription.in_shadow

    @property
    def holds_renewals(self) -> bool:
        return self.policy.on_renewal is OnRenewal.HOLD and bool(self.active_recovery or self.queue)

    @property
    def default_card(self) -> PaymentMethod | None:
        return self.cards.get(self.subscription.payment_method_id or "") if self.subscription else None

    def copies_of(self, card: PaymentMethod) -> list[PaymentMethod]:
        """Itself too. A card that is saved again may come back from the gateway under the same reference."""
        return [other for other in self.cards.values() if other.token == card.token and other.gateway == card.gateway]

    @property
    def usable_card(self) -> PaymentMethod | None:
        """The card for an automatic charge: the default or, while that is blocked, a backup if the policy allows."""
        default = self.default_card
        if default is None or default.is_usable:
            return default
        if not self.policy.use_backup_card or default.blocked_code == REVOKED:  # they want no card charged
            return None
        blocked = {card.card_key for card in self.cards.values() if card.blocked_code}
        for card in reversed(self.cards.values()):
            is_current = self.batch.now < card_expires_at(card.exp_year, card.exp_month, self.batch.zone)
            if card.is_usable and is_current and card.card_key not in blocked and not card.is_provisional:
                return card
        return None


async def begin_batch(services: Services, organization_id: str) -> Batch:
    return Batch.of(services, await lock_organization(organization_id, shared=True))


async def subscription_book(batch: Batch, subscription_id: str, field: str = "id") -> tuple[Book, Subscription]:
    organization_id = batch.organization.id
    subscription = await require(Subscription, organization_id, subscription_id, field, lock=is_in_transaction())
    [book] = await load_books(batch, [subscription])
    return book, subscription


async def invoice_book(batch: Batch, invoice_id: str) -> tuple[Book, Invoice]:
    invoice = await require(Invoice, batch.organization.id, invoice_id)
    [book] = await books_of_invoices(batch, {invoice.id: invoice.subscription_id})
    return book, book.invoice(invoice.id)


async def books_of_invoices(batch: Batch, subscription_by_invoice: dict[str, str | None]) -> list[Book]:
    ids = set(filter(None, subscription_by_invoice.values()))
    subscriptions = await rows.select(Subscription, "id IN ? ORDER BY id", ids, lock=is_in_transaction())
    return await load_books(batch, subscriptions, subscription_by_invoice.keys())


async def load_books(
    batch: Batch, subscriptions: Sequence[Subscription], invoice_ids: Collection[str] = ()
) -> list[Book]:
    """The subscriptions are locked already. `invoice_ids` are loaded even if paid, or of no subscription."""
    watch = batch.changes.watch
    subscription_ids = [subscription.id for subscription in watch(subscriptions)]
    unpaid = "subscription_id IN ? AND status IN ('OPEN', 'UNCOLLECTIBLE')"
    invoices = await rows.select(Invoice, unpaid, subscription_ids)
    if others := set(invoice_ids).difference(invoice.id for invoice in invoices):
        invoices += await rows.select(Invoice, "id IN ? ORDER BY id", others, lock=is_in_transaction())
    invoices.sort(key=lambda invoice: (invoice.created_at, invoice.period_start or invoice.created_at, invoice.id))
    lone = [invoice for invoice in watch(invoices) if invoice.subscription_id is None]

    pending = await rows.select(Charge, "status = 'PENDING' AND subscription_id IN ?", subscription_ids)
    if lone:
        pending += await rows.select(Charge, "status = 'PENDING' AND invoice_id IN ?", by_id(lone).keys())
    recoveries = watch(await rows.select(Recovery, "invoice_id IN ?", by_id(invoices).keys()))
    customers = await lock_customers(holder.customer_id for holder in (*subscriptions, *lone))
    cards = watch(await rows.select(PaymentMethod, "customer_id IN ? ORDER BY id", customers.keys()))
    await _load_policies(batch, recoveries, customers.keys())

    cards_of = {customer_id: by_id(owned) for customer_id, owned in _grouped(cards, "customer_id").items()}
    invoices_of, recoveries_of = _grouped(invoices, "subscription_id"), _grouped(recoveries, "subscription_id")
    pending_of = {charge.subscription_id or charge.invoice_id: charge for charge in watch(pending)}
    books = [
        Book(
            batch,
            customers[holder.customer_id],
            holder if isinstance(holder, Subscription) else None,
            cards_of.setdefault(holder.customer_id, {}),
            [holder] if isinstance(holder, Invoice) else invoices_of[holder.id],
            {recovery.invoice_id: recovery for recovery in recoveries_of[holder.id]},
            pending_of.get(holder.id),
        )
        for holder in (*subscriptions, *lone)
    ]
    batch.books += books
    return books


async def _load_policies(batch: Batch, recoveries: Iterable[Recovery], customer_ids: Collection[str]) -> None:
    """Those that the recoveries follow, and all that is needed to open another."""
    organization = batch.organization
    versions = {organization.policy_version, *(recovery.policy_version for recovery in recoveries)}
    if organization.has_routing:
        batch.routing = await load_routing(organization)
        versions |= batch.routing.versions
    for number, version in (await policy_versions(organization.id, versions)).items():
        batch.policies[number] = policy_of(version)
    if organization.timing_fit_at is not None and (fitted := await fitted_timing(organization.id)):
        batch.timing = fitted.timing
        batch.paid_on |= await late_payment_days(organization, customer_ids, batch.now)


def _grouped[R: Record](records: Iterable[R], column: str) -> dict[str, list[R]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.__dict__[column]].append(record)
    return groups
