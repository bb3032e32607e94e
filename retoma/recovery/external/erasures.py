"""Keeps a late report or a poll from recreating an erased customer. Only a hash of each of their ids is stored."""

import hashlib
from datetime import datetime

from retoma.gateways.reports import InvoiceReport
from retoma.recovery.book import Batch
from retoma.rules.refusal import invalid
from retoma.rules.states import BillingSystem
from retoma.store import rows
from retoma.store.models import Customer, EarlyClosure

_BY_SUBJECT = "organization_id = ? AND subject = ?"


async def record_erasure(batch: Batch, customer: Customer) -> None:
    """Call before the customer's ids are cleared."""
    for external_id in filter(None, {customer.external_id, customer.gateway_customer_id}):
        values = {"organization_id": customer.organization_id, "subject": _hash_subject(batch, external_id)}
        await rows.execute(f"DELETE FROM early_closure WHERE {_BY_SUBJECT}", *values.values())
        await rows.insert([EarlyClosure.new(**values, occurred_at=batch.now, created_at=batch.real_now)])


async def refuse_erased_customer(batch: Batch, report: InvoiceReport) -> None:
    """An invoice issued after the erasure belongs to a returning customer, and is accepted."""
    subject = _hash_subject(batch, report.customer.external_id)
    for erasure in await rows.select(EarlyClosure, _BY_SUBJECT, batch.organization.id, subject):
        if report.issued_at <= _get_erased_at(erasure, report.system):
            raise invalid("customer.external_id", "The customer was erased after this invoice was issued.")


def _get_erased_at(erasure: EarlyClosure, system: BillingSystem) -> datetime:
    return erasure.created_at if system is BillingSystem.STRIPE_BILLING else erasure.closed_at


def _hash_subject(batch: Batch, external_id: str) -> str:
    return f"{Customer.prefix}:{hashlib.sha256(f'{batch.organization.id}:{external_id}'.encode()).hexdigest()}"
