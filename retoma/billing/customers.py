"""The people who pay."""

from typing import TypedDict, Unpack

from retoma.billing.uniqueness import free_external_id
from retoma.outbox.events import EventType, publish, publish_update
from retoma.rules.language import parse_locale
from retoma.rules.reports import list_changed_fields
from retoma.rules.tax_ids import parse_tax_id
from retoma.rules.text import parse_email, parse_line, parse_metadata, parse_optional_line
from retoma.services import Services
from retoma.store.changes import Changes
from retoma.store.lookup import require_customer
from retoma.store.models import Customer, Organization
from retoma.store.transactions import atomic


class CustomerDetails(TypedDict, total=False):
    name: str
    email: str
    external_id: str | None
    locale: str | None
    tax_id: str | None
    gateway_customer_id: str | None
    metadata: object


@atomic
async def create_customer(
    services: Services, organization: Organization, **details: Unpack[CustomerDetails]
) -> Customer:
    changes, now = Changes(), services.now(organization)
    customer = changes.add(Customer.new(organization_id=organization.id, name="", email="", created_at=now))
    await _apply(customer, details)
    publish(changes, EventType.CUSTOMER_CREATED, customer, now)
    await changes.flush()
    return customer


@atomic
async def update_customer(
    services: Services, organization: Organization, customer_id: str, **details: Unpack[CustomerDetails]
) -> Customer:
    changes = Changes()
    [customer] = changes.watch([await require_customer(organization.id, customer_id, "id")])
    await _apply(customer, details)
    now = services.now(organization)
    if edited := list_changed_fields(vars(changes.before(customer)), vars(customer)):
        edit = {"at": now.isoformat(), "real_at": services.real_now().isoformat()}
        customer.detail_edits = (customer.detail_edits or {}) | dict.fromkeys(edited, edit)
    publish_update(changes, EventType.CUSTOMER_UPDATED, customer, now)
    await changes.flush()
    return customer


def set_details(customer: Customer, details: CustomerDetails) -> None:
    """All but the external id, which only the database can say is free."""
    name, email = details.get("name", customer.name), details.get("email", customer.email)
    customer.identify(parse_line(name, "name"), parse_email(email))
    if "locale" in details:
        customer.locale = parse_locale(details["locale"]) if details["locale"] else None
    if "tax_id" in details:
        customer.tax_id = parse_tax_id(details["tax_id"]) if details["tax_id"] else None
    if "gateway_customer_id" in details:
        customer.gateway_customer_id = parse_optional_line(details["gateway_customer_id"], "gateway_customer_id")
    if "metadata" in details:
        customer.metadata = parse_metadata(details["metadata"])


async def _apply(customer: Customer, details: CustomerDetails) -> None:
    set_details(customer, details)
    if "external_id" in details:
        external_id = details["external_id"]
        customer.external_id = await free_external_id(Customer, customer.organization_id, external_id, customer.id)
