"""Organizations and their API keys."""

import json as json_format
from datetime import datetime
from typing import TYPE_CHECKING

from cyclopts import App

from server.problem import Problem

if TYPE_CHECKING:
    from retoma.services import Services
    from server.settings import Settings

app = App(name="org", help="Create and list organizations, and issue their API keys.")


@app.command
def create(
    name: str,
    /,
    *,
    sandbox: bool = False,
    timezone: str = "UTC",
    locale: str = "en",
    clock: str | None = None,
    json: bool = False,
) -> None:
    """Create an organization, and print its id and its first API key.

    Args:
        name: The name that subscribers see.
        sandbox: Test mode, with scripted cards and a test clock.
        timezone: An IANA name, such as America/Sao_Paulo. Retry days are counted there.
        locale: For customers who have none of their own, such as pt-BR.
        clock: Stop a sandbox's clock at this time, such as 2026-10-01T12:00:00Z. Otherwise it follows real time
            until it is first advanced.
        json: Print JSON.
    """
    from retoma.accounts.organizations import create_organization
    from server.wiring import run_with_services

    clock_at = None if clock is None else _parse_clock(clock)
    organization, api_key = run_with_services(
        lambda services, _: create_organization(
            services, name, timezone=timezone, locale=locale, sandbox=sandbox, clock=clock_at
        )
    )
    _print_key(organization.id, api_key, json)


@app.command(name="list")
def list_organizations(*, json: bool = False) -> None:
    """List the organizations, oldest first.

    Args:
        json: Print JSON.
    """
    from retoma.store.models import Organization
    from server.wiring import run_with_services

    found = run_with_services(lambda *_: Organization.all().order_by("id"))
    if json:
        listed = [{"id": o.id, "name": o.name, "sandbox": o.is_sandbox, "timezone": o.timezone} for o in found]
        print(json_format.dumps(listed))
        return
    for organization in found:
        mode = "sandbox" if organization.is_sandbox else "live"
        print(f"{organization.id}  {mode:7}  {organization.timezone:20}  {organization.name}")


@app.command
def key(organization_id: str, /, *, name: str = "Issued by the operator", json: bool = False) -> None:
    """Issue a new API key. The organization's other keys go on working.

    Args:
        organization_id: As `retoma org list` prints it.
        name: What the key is for.
        json: Print JSON.
    """
    from retoma.accounts.access import Principal
    from retoma.accounts.audit import record_action
    from retoma.accounts.keys import issue_key
    from retoma.store.lookup import load_organization
    from retoma.store.transactions import atomic
    from server.wiring import run_with_services

    @atomic
    async def issue(services: Services, _: Settings) -> str:
        organization = await load_organization(organization_id)
        issued, secret = await issue_key(services, organization, name)
        await record_action(services, Principal.operator(organization), "apiKeyCreate", issued.id, ["name"])
        return secret

    _print_key(organization_id, run_with_services(issue), json)


def _parse_clock(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise Problem(f"--clock must be a time such as 2026-10-01T12:00:00Z, not {text[:40]!r}.") from None


def _print_key(organization_id: str, api_key: str, as_json: bool) -> None:
    if as_json:
        print(json_format.dumps({"id": organization_id, "api_key": api_key}))
    else:
        print(f"Organization  {organization_id}\nAPI key       {api_key}\n\nKeep the key now: it is never shown again.")
