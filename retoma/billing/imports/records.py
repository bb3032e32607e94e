"""An import's own record, and the chunked work that writing, activating and discarding share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime

from retoma.billing.imports.report import Finding, Progress, Stage
from retoma.billing.imports.spool import CHUNK_ROWS
from retoma.billing.listing import Listing
from retoma.rules.refusal import invalid
from retoma.rules.states import FindingKind, ImportStatus
from retoma.store import rows
from retoma.store.lookup import require
from retoma.store.models import Import, ImportFinding, Subscription
from retoma.store.transactions import atomic

REST_SECONDS = 0.02  # SQLite keeps no queue of writers: another process gets in only if it finds the lock free

_OBSTACLES = {
    ImportStatus.WRITING: "is not completely written. If it was interrupted, import its file again, or discard it",
    ImportStatus.READY: "has just been completed by another run",
    ImportStatus.ACTIVATING: "is being activated",
    ImportStatus.ACTIVE: "has been activated",
    ImportStatus.DISCARDING: "is being discarded",
    ImportStatus.DISCARDED: "has been discarded",
}


@atomic
async def move_import(
    organization_id: str, import_id: str, allowed: Iterable[ImportStatus], status: ImportStatus, **columns: object
) -> Import:
    """Locks it until the transaction ends."""
    record = await require(Import, organization_id, import_id, lock=True)
    if record.status is not status and record.status not in allowed:
        raise invalid("id", f"Import {record.id} {_OBSTACLES[record.status]}.")
    if status is ImportStatus.ACTIVATING and record.correction_started_at is not None:
        advice = "If that was interrupted, import the corrected file again, or discard the import"
        raise invalid("id", f"Import {record.id} is being corrected by a later file. {advice}.")
    record.__dict__.update(columns, status=status)
    await rows.update([record], ("status", *columns))
    return record


async def lock_correctable_import(organization_id: str, import_id: str) -> Import:
    record = await require(Import, organization_id, import_id, lock=True)
    if record.status not in (ImportStatus.WRITING, ImportStatus.READY):
        raise invalid("id", f"Import {record.id} {_OBSTACLES[record.status]}, so this file cannot correct it.")
    return record


async def lock_imports(organization_id: str) -> None:
    """One chunk at a time in an organization, since imports share customers."""
    await rows.lock_names([organization_id], shared=True)  # nobody is erased meanwhile, and no card is detached
    await rows.lock_names([f"{organization_id}:import"])


async def save_findings(record: Import, findings: Iterable[Finding], now: datetime) -> None:
    shared = {"organization_id": record.organization_id, "source_id": record.id, "created_at": now}
    await rows.insert(
        [
            ImportFinding.new(**shared, kind=kind, line=line, external_id=external_id, column=column, message=message)
            for kind, line, external_id, column, message, _ in findings
        ]
    )


async def list_waiting_imports(organization_id: str) -> list[Import]:
    """Return the imports that still have subscriptions to activate, oldest first."""
    waiting = (ImportStatus.WRITING, ImportStatus.READY, ImportStatus.ACTIVATING)
    return await Import.filter(organization_id=organization_id, status__in=waiting).order_by("id")


async def waiting_count(record: Import) -> int:
    return await Subscription.filter(pending_import_id=record.id).count()


async def lock_waiting_chunk(record: Import) -> list[Subscription]:
    return await rows.select(
        Subscription, "pending_import_id = ? ORDER BY id LIMIT ?", record.id, CHUNK_ROWS, lock=True
    )


async def drain(record: Import, take_chunk: Callable[[], Awaitable[int]], stage: Stage, progress: Progress) -> None:
    """Run short transactions until none of the import's subscriptions is left waiting."""
    done, total = 0, await waiting_count(record)
    while taken := await take_chunk():
        done += taken
        progress(stage, done, total)
        await asyncio.sleep(REST_SECONDS)


def imports_of(organization_id: str, status: ImportStatus | None = None) -> Listing[Import]:
    return Listing(Import, organization_id).where_state("status", status)


def findings_of(record: Import, kind: FindingKind | None = None) -> Listing[ImportFinding]:
    return Listing(ImportFinding, record.organization_id).where("source_id = ?", record.id).where_state("kind", kind)


def passed_dates(record: Import, now: datetime) -> Listing[Subscription]:
    """Those still waiting that activation would not bill on their date."""
    waiting = Listing(Subscription, record.organization_id).where_id("pending_import_id = ?", record.id)
    return waiting.where("next_period_at <= ? AND (ends_at IS NULL OR next_period_at < ends_at)", now)
