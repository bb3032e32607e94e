"""Creating an organization, and changing how it presents itself."""

from dataclasses import asdict, replace
from datetime import datetime
from typing import TypedDict, Unpack

from retoma.accounts.keys import issue_key
from retoma.accounts.policies import policy_row
from retoma.gateways.sandbox import SANDBOX
from retoma.rules.calendar import parse_instant, parse_zone
from retoma.rules.language import parse_locale
from retoma.rules.policy import DEFAULT_POLICY
from retoma.rules.refusal import invalid
from retoma.rules.states import Scope
from retoma.rules.wording import Branding, checked_branding
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import lock_organization
from retoma.store.models import Organization
from retoma.store.transactions import atomic


class OrganizationChanges(TypedDict, total=False):
    name: str
    locale: str
    logo_url: str | None
    color: str | None
    reply_to: str | None


@atomic
async def create_organization(
    services: Services,
    name: str,
    *,
    timezone: str = "UTC",
    locale: str = "en",
    sandbox: bool = False,
    clock: datetime | None = None,
    parent_id: str | None = None,
    key_scopes: frozenset[Scope] = frozenset(Scope),
) -> tuple[Organization, str]:
    """Gives the organization and its first API key, which cannot be read again."""
    if clock is not None and not sandbox:
        raise invalid("clock", "Only a sandbox has a test clock.")
    clock_at = None if clock is None else parse_instant(clock, "clock")
    organization = Organization.new(
        name=checked_branding(Branding(name)).name,
        timezone=parse_zone(timezone),
        locale=parse_locale(locale),
        is_sandbox=sandbox,
        parent_id=parent_id,
        gateway=SANDBOX if sandbox else None,
        clock_at=clock_at,
        key_fingerprint=services.vault.fingerprint,
        created_at=clock_at or services.real_now(),
    )
    await rows.insert([organization])
    await rows.insert([policy_row(organization, DEFAULT_POLICY, organization.created_at)])
    _, secret = await issue_key(services, organization, "First key", key_scopes)
    return organization, secret


@atomic
async def update_organization(organization_id: str, **changes: Unpack[OrganizationChanges]) -> Organization:
    organization = await lock_organization(organization_id)
    locale = parse_locale(changes.pop("locale", organization.locale))
    values = asdict(checked_branding(replace(organization.branding, **changes))) | {"locale": locale}  # type: ignore[misc]
    organization.__dict__.update(values)
    await rows.update([organization], tuple(values))
    return organization
