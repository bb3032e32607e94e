"""The people who use an organization's dashboard."""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from cyclopts import App

from retoma.rules.states import Role

if TYPE_CHECKING:
    from retoma.services import Services
    from retoma.store.models import Member

app = App(name="member", help="Manage who may use the dashboard, and print sign-in links.")


@app.command
def add(email: str, /, *, org: str, role: Role = Role.ADMIN) -> None:
    """Add a member, and print a sign-in link for them.

    Args:
        email: Their address.
        org: The organization's id, as `retoma org list` prints it.
        role: What they may do.
    """
    from retoma.accounts.members import add_member

    _change("memberAdd", lambda services: add_member(services, org, email, role), prints_link=True)


@app.command
def link(email: str, /, *, org: str) -> None:
    """Print a sign-in link. It needs no mail server, and works once, for 15 minutes.

    Args:
        email: The member's address.
        org: The organization's id.
    """
    from retoma.accounts.members import member_by_email

    _change("signInLinkPrint", lambda _: member_by_email(org, email), prints_link=True)


@app.command(name="list")
def list_members(*, org: str) -> None:
    """List the members.

    Args:
        org: The organization's id.
    """
    from retoma.accounts.members import members_of
    from retoma.store.lookup import load_organization
    from server.wiring import run_with_services

    async def find(*_: object) -> list[Member]:
        return await members_of((await load_organization(org)).id)

    for member in run_with_services(find):
        print(f"{member.role.lower():8}  {member.email}")


@app.command(name="role")
def change_role(email: str, role: Role, /, *, org: str) -> None:
    """Change a member's role.

    Args:
        email: The member's address.
        role: What they may do.
        org: The organization's id.
    """
    from retoma.accounts.members import set_role

    _change_member(
        "memberUpdate", org, email, lambda organization_id, member_id: set_role(organization_id, member_id, role)
    )


@app.command
def sign_out(email: str, /, *, org: str) -> None:
    """End all of a member's sessions, and void their unused links.

    Args:
        email: The member's address.
        org: The organization's id.
    """
    from retoma.accounts.sign_ins import sign_out_everywhere

    _change_member("memberSignOut", org, email, sign_out_everywhere)


@app.command
def remove(email: str, /, *, org: str) -> None:
    """Remove a member, who is signed out at once.

    Args:
        email: The member's address.
        org: The organization's id.
    """
    from retoma.accounts.members import remove_member

    _change_member("memberRemove", org, email, remove_member)


def _change_member(action: str, org: str, email: str, change: Callable[[str, str], Awaitable[Member]]) -> None:
    from retoma.accounts.members import member_by_email

    async def find_and_change(_: Services) -> Member:
        return await change(org, (await member_by_email(org, email)).id)

    _change(action, find_and_change)


def _change(action: str, change: Callable[[Services], Awaitable[Member]], *, prints_link: bool = False) -> None:
    from retoma.accounts.access import Principal
    from retoma.accounts.audit import record_action
    from retoma.accounts.sign_ins import LINK_LIFETIME, issue_link
    from retoma.store.lookup import load_organization
    from retoma.store.transactions import atomic
    from server.wiring import run_with_services

    @atomic
    async def run(services: Services, _: object) -> str:
        member = await change(services)
        operator = Principal.operator(await load_organization(member.organization_id))
        await record_action(services, operator, action, member.id)
        return await issue_link(services, member) if prints_link else "Done."

    print(run_with_services(run), flush=True)
    if prints_link:
        minutes = LINK_LIFETIME.seconds // 60
        print(f"It signs in once, within {minutes} minutes. `retoma member link` prints another.", file=sys.stderr)
