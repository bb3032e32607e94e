"""What the commands that look after the data need from the settings and the data directory."""

import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, TypeAdapter

from retoma.rules.refusal import Refusal
from retoma.services import real_now
from retoma.store.database import is_in_use_by_server, open_database, where
from retoma.upkeep.backups import put_in_place
from retoma.upkeep.restore_marks import mark_restored
from retoma.upkeep.secret_key import Rotation, rotate_key
from retoma.upkeep.sqlite_file import STOP_FIRST, beside, refuse_foreign_log, refuse_if_moved, using
from server.logs import redact
from server.problem import Problem
from server.settings import Settings, check_postgres_url, load_settings, write_once
from server.wiring import CHECK_THE_DATABASE, require_database


def sqlite_settings(advice_for_postgres: str) -> tuple[Settings, Path]:
    settings = load_settings()
    if settings.sqlite_file is None:
        raise Problem(f"The database is PostgreSQL. {advice_for_postgres}")
    return settings, settings.sqlite_file.resolve()


def parse_time(text: str) -> datetime:
    try:
        return TypeAdapter(AwareDatetime).validate_python(datetime.fromisoformat(text)).astimezone(UTC)
    except ValueError, OverflowError:
        raise Problem("Give a time with its zone, such as 2026-10-01T03:00:00Z.") from None


async def mark_as_restored(taken_at: datetime) -> int:
    """Success on the wrong database would leave the restored one to charge again."""
    settings = load_settings()
    async with _alone(settings):
        count = await mark_restored(taken_at, real_now())
    if not count:
        raise Problem(f"Nothing was paused: {where(settings.database)} has no organization. {CHECK_THE_DATABASE}")
    return count


def postgres_url(text: str) -> str:
    try:
        return check_postgres_url(text)
    except ValueError as error:
        raise Problem(f"The target {error}.") from None


@contextmanager
def plain_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except Problem, Refusal:
        raise
    except Exception as error:  # the file system and each driver have errors of their own
        cause = getattr(error, "strerror", None) or str(error) or "it does not answer"
        raise Problem(f"Cannot {doing}: {redact(cause)}") from None


async def rotate(*, revoke_links: bool) -> list[str]:
    """Gives what to tell the operator."""
    settings = load_settings()
    if settings.secret_key is not None and settings.new_secret_key is None:
        raise Problem("Give the new key in RETOMA_NEW_SECRET_KEY: `openssl rand -hex 32` makes one.")
    async with _alone(settings):
        if settings.secret_key and settings.new_secret_key:
            rotation = await rotate_key(
                settings.secret_key, settings.new_secret_key, real_now(), revoke_links=revoke_links
            )
            next_step = "Set RETOMA_SECRET_KEY to the new key in every process. Keep the old one with older backups."
        else:
            rotation, kept = await _rotate_file(settings, revoke_links)
            next_step = f"The new key is in {settings.key_file}. Move {kept} to where you keep older backups' keys."
    until = rotation.links_work_until
    links = f"work until they expire, {until:%F} at the latest" if until else "no longer work"
    return [f"Secrets encrypted again: {rotation.secret_count}. Links already sent {links}.", next_step]


async def _rotate_file(settings: Settings, revoke_links: bool) -> tuple[Rotation, Path]:
    """The new key is on disk before the database needs it, so that a second run can finish after a crash."""
    if not settings.key_file.exists():
        raise Problem(f"There is no secret key in {settings.key_file}, or in RETOMA_SECRET_KEY.")
    old_key, now, draft = settings.secret(), real_now(), beside(settings.key_file, ".new")
    write_once(draft, settings.new_secret_key or secrets.token_hex(32))
    try:
        rotation = await rotate_key(old_key, draft.read_text().strip(), now, revoke_links=revoke_links)
    except Refusal:
        if settings.new_secret_key == draft.read_text().strip():  # the operator has it, and may want to give another
            draft.unlink()
        raise
    write_once(kept := beside(settings.key_file, f".until-{now:%Y%m%dT%H%M%S.%fZ}"), old_key)
    put_in_place(draft, settings.key_file)
    return rotation, kept


@asynccontextmanager
async def _alone(settings: Settings) -> AsyncIterator[None]:
    """A running process would go on with the old key, or with charges that it claimed before a restore."""
    require_database(settings)
    with ExitStack() as stack:
        if file := settings.sqlite_file:
            stack.enter_context(using(file, alone=True))
            refuse_foreign_log(file)
            refuse_if_moved(file)
        async with open_database(settings.database, is_server=False):
            if settings.uses_postgres and await is_in_use_by_server():
                raise Problem(STOP_FIRST)
            yield
