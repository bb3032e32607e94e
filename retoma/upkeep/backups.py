"""Backing up a SQLite database, and putting a backup in its place. Every copy is marked as restored."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from retoma.rules.refusal import invalid
from retoma.services import Services
from retoma.store.database import open_database
from retoma.store.ids import made_at
from retoma.store.vault import Vault
from retoma.upkeep.carry_over import CarryOverReport, apply_changes, read_changes
from retoma.upkeep.restore_marks import MARK_RESTORED, NEWEST_ID
from retoma.upkeep.secret_key import matches_fingerprint, sealed_secrets
from retoma.upkeep.sqlite_file import beside, connect, refuse_foreign_log, refuse_if_moved, using


class Restored(NamedTuple):
    taken_at: datetime | None  # None if it has no organization
    replaced: Path | None  # the directory that keeps the database that was there
    key_fits: bool
    carry_over: CarryOverReport | None  # None if it was not asked for, or the replaced database is unreadable


def back_up(database: Path, target: Path, real_now: datetime) -> None:
    """One snapshot, which holds up no writer. The file appears whole or not at all."""
    if not database.exists():
        raise invalid(None, f"There is no database at {database}. Check RETOMA_DATA_DIR.")
    if target.exists():
        raise invalid(None, f"{target} exists already. Name a new file.")
    with using(database):
        refuse_foreign_log(database)
        refuse_if_moved(database)
        with _copy_of(database, target.parent) as draft:
            _mark(draft, real_now)
            put_in_place(draft, target)


async def restore(backup: Path, database: Path, services: Services, *, carry_over: bool) -> Restored:
    """Nothing is touched until the backup has been copied, checked, migrated and marked."""
    _refuse_wrong_files(backup, database)
    with using(database, alone=True):
        with suppress(sqlite3.DatabaseError):  # a damaged database is what restoring is for
            refuse_if_moved(database)
        with _copy_of(backup, database.parent) as draft:
            refuse_if_moved(draft)
            async with open_database(f"sqlite://{draft}"):
                key_fits = await _is_right_key(services.vault)
            taken_at, report = _mark(draft, None), None
            if carry_over and (change_ids := read_changes(database)):
                async with open_database(f"sqlite://{draft}"):
                    report = await apply_changes(services, change_ids)
                _mark(draft, taken_at)  # leaves a single file again
            replaced = _set_aside(database, services.real_now())
            put_in_place(draft, database)
    return Restored(taken_at, replaced, key_fits, report)


async def _is_right_key(vault: Vault) -> bool:
    sealed = await sealed_secrets()
    return all(map(vault.can_decrypt, sealed.values())) if sealed else await matches_fingerprint(vault)


def put_in_place(draft: Path, target: Path) -> None:
    _sync(draft)
    draft.replace(target)
    _sync(target.parent)


def _refuse_wrong_files(backup: Path, database: Path) -> None:
    if not backup.is_file():
        raise invalid(None, f"There is no file {backup}.")
    if database.exists() and backup.samefile(database):
        raise invalid(None, f"{backup} is the database itself.")


@contextmanager
def _copy_of(source: Path, directory: Path) -> Iterator[Path]:
    """Private, and on the file system of its destination."""
    with TemporaryDirectory(prefix=".retoma-draft-", dir=directory) as workspace:
        (draft := Path(workspace) / "retoma.sqlite3").touch(mode=0o600)
        try:
            with connect(source) as original, connect(draft) as copy:
                original.backup(copy)
                [verdict] = copy.execute("PRAGMA integrity_check(1)").fetchone()
                tables = {name for (name,) in copy.execute("SELECT name FROM sqlite_master")}
        except sqlite3.DatabaseError as error:
            raise invalid(None, f"Cannot copy {source}: {error}.") from None
        if verdict != "ok":
            raise invalid(None, f"{source} is damaged: {verdict}")
        if not tables >= {"tortoise_migrations", "organization", "charge"}:
            raise invalid(None, f"{source} is not a database of Retoma's.")
        yield draft


def _mark(draft: Path, taken_at: datetime | None) -> datetime | None:
    """With no time, that of an earlier mark or of the newest record. Leaves a single file, with no log beside it."""
    with connect(draft) as copy:
        copy.execute("PRAGMA journal_mode = DELETE")
        [(newest,)] = copy.execute(NEWEST_ID)
        if newest is None:
            return None
        marks = [mark for (mark,) in copy.execute("SELECT restored_from FROM organization")]
        since = taken_at or (datetime.fromisoformat(max(marks)) if all(marks) else made_at(newest))
        copy.execute(MARK_RESTORED, [since.isoformat(" ")] * 3).fetchall()
        return since


def _set_aside(database: Path, real_now: datetime) -> Path | None:
    """The database goes first: a crash must never leave it in use without the commits that are in its log."""
    files = [beside(database, suffix) for suffix in ("", "-wal", "-shm", "-journal")]
    if not (files := [path for path in files if path.exists()]):
        return None
    directory = Path(mkdtemp(prefix=f"replaced-{real_now:%Y%m%dT%H%M%SZ}-", dir=database.parent))
    for path in files:
        path.rename(directory / path.name)
    _sync(directory)
    return directory


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
