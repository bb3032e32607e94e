"""Backing up, restoring and moving the database, and changing the secret key."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

_THE_WAIT = "A real gateway may show a charge late, so that can take a day. See `retoma skip-wait --help`."


def backup(file: Path, /) -> None:
    """Write a backup of the SQLite database. The server may keep running.

    Args:
        file: A new file, which only its owner will be able to read.
    """
    from retoma.services import real_now
    from retoma.upkeep.backups import back_up
    from server.upkeep import plain_errors, sqlite_settings

    settings, database = sqlite_settings("Back it up with pg_dump.")
    with plain_errors(f"write the backup {file}"):
        back_up(database, file, real_now())
    print(f"Backed up {database} to {file}.")
    print(f"The secret key is not in it. Keep a copy of {settings.key_location} in another place.")


def restore(file: Path, /, *, backup_only: bool = False) -> None:
    """Put a backup in the SQLite database's place, and keep the one that was there. Stop the server first.

    Args:
        file: The backup. It is left as it is.
        backup_only: Do not carry over the replaced database's cancellations, voids, erasures and revocations.
    """
    import asyncio
    import secrets

    from retoma.upkeep import backups
    from server.upkeep import plain_errors, sqlite_settings
    from server.wiring import build_services

    settings, database = sqlite_settings("Restore it with pg_restore, and then run `retoma mark-restored`.")
    with plain_errors(f"restore {file}"):
        # A missing key must not be generated in the file where the backup's key belongs.
        has_key = bool(settings.secret_key) or settings.key_file.exists()
        services = build_services(settings.model_copy(update={} if has_key else {"secret_key": secrets.token_hex(32)}))
        database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        restored = asyncio.run(backups.restore(file, database, services, carry_over=not backup_only))
    print(f"Restored {file} to {database}.")
    if restored.replaced:
        print(f"The database that it replaced is in {restored.replaced}.")
    if report := restored.carry_over:
        print(f"Cancellations and other changes carried over from it: {report.applied_count}.")
        print(*(f"{failure} Repeat that before charging resumes.\n" for failure in report.failures), sep="", end="")
    else:
        print("Repeat the cancellations, voids and erasures made since the backup before charging resumes.")
    if restored.taken_at:
        print(f"Charging and e-mail wait until the server has read what was paid since {restored.taken_at:%F %T} UTC.")
        print(_THE_WAIT)
    if not (has_key and restored.key_fits):
        print(f"Before you start it, put the secret key that goes with this backup in {settings.key_location}.")


def mark_restored(taken_at: str, /) -> None:
    """Pause a database that other tools have restored, until it has been checked. Run it before any server starts.

    Args:
        taken_at: When the backup was begun, such as 2026-10-01T03:00:00Z. An earlier time is safe.
    """
    import asyncio

    from server.upkeep import mark_as_restored, parse_time, plain_errors

    with plain_errors("mark the database as restored"):
        count = asyncio.run(mark_as_restored(parse_time(taken_at)))
    print(f"Organizations paused: {count}. Each resumes once a worker has read what was paid since.")
    print(_THE_WAIT)


def skip_check(organization_id: str, gateway: str, /) -> None:
    """Check for a restore, or after one, without a gateway whose account is closed.

    What was paid there may be charged again.

    Args:
        organization_id: The organization that stays paused.
        gateway: stripe or pagarme.
    """
    from retoma.accounts.access import Principal
    from retoma.accounts.audit import audited
    from retoma.services import Services
    from retoma.store.lookup import load_organization
    from retoma.upkeep.restore_marks import skip_gateway
    from server.wiring import run_with_services

    async def skip(services: Services, _: object) -> None:
        async with audited(services, Principal.operator(await load_organization(organization_id)), "restoreCheckSkip"):
            await skip_gateway(services, organization_id, gateway)

    run_with_services(skip)
    print(f"The check of {organization_id} goes on without {gateway}.")


def skip_wait(organization_id: str | None = None, /) -> None:
    """After a restore, resume without waiting for charges that a gateway shows late. Those may be made again.

    It is safe if the old server began no charge after the backup, or none in its gateway's margin.

    Args:
        organization_id: Without it, every organization that is paused by the restore.
    """
    from retoma.accounts.access import Principal
    from retoma.accounts.audit import audited
    from retoma.rules.refusal import Refusal
    from retoma.services import Services
    from retoma.store.lookup import load_organization
    from retoma.upkeep import restore_marks
    from server.wiring import run_with_services

    async def skip(services: Services, _: object) -> int:
        ids = await restore_marks.restored_organizations() if organization_id is None else [organization_id]
        count = 0
        for each_id in ids:
            try:
                async with audited(services, Principal.operator(await load_organization(each_id)), "restoreWaitSkip"):
                    await restore_marks.skip_wait(services, each_id)
                count += 1
            except Refusal:
                if organization_id is not None:  # of those listed, a worker may have resumed one since
                    raise
        return count

    print(f"Organizations that will resume as soon as a worker has read their gateways: {run_with_services(skip)}.")


def move_to_postgres(url: Annotated[str, Parameter(env_var="RETOMA_TARGET_DATABASE_URL")], /) -> None:
    """Move everything from SQLite to an empty PostgreSQL database. Stop the server first.

    Args:
        url: Such as postgres://user:password@host/retoma.
    """
    import asyncio

    from retoma.upkeep import moving
    from server.upkeep import plain_errors, postgres_url, sqlite_settings

    settings, database = sqlite_settings("Unset RETOMA_DATABASE_URL, and give PostgreSQL's URL as the argument.")
    url = postgres_url(url)
    with plain_errors("move the database"):
        counts = asyncio.run(moving.move_to_postgres(database, url))
    print(f"Moved {sum(counts.values()):,} rows of {len(counts)} tables. {database} can no longer be used.")
    print(f"Set RETOMA_DATABASE_URL to that URL, and RETOMA_SECRET_KEY to the key in {settings.key_location}.")


def rotate_key(*, revoke_links: bool = False) -> None:
    """Encrypt every stored secret under a new secret key. Stop every process first.

    A generated key is replaced in its file. With RETOMA_SECRET_KEY, give the new key in RETOMA_NEW_SECRET_KEY.

    Args:
        revoke_links: The old key has leaked, so end the links and tokens that it signed now.
    """
    import asyncio

    from server.upkeep import plain_errors, rotate

    with plain_errors("change the secret key"):
        print("\n".join(asyncio.run(rotate(revoke_links=revoke_links))))
