"""The third pass: write the checked rows in short transactions. They do nothing until they are activated."""

import asyncio
from datetime import datetime

from retoma.billing.billed_again import hold_if_billed_again
from retoma.billing.imports.checking import subscriptions_by_external_id
from retoma.billing.imports.correcting import correct_subscriptions
from retoma.billing.imports.entries import Entry
from retoma.billing.imports.linking import link_customers_and_cards
from retoma.billing.imports.records import REST_SECONDS, lock_imports, move_import, save_findings
from retoma.billing.imports.report import Progress, Report, Stage
from retoma.billing.imports.spool import Spool
from retoma.billing.uniqueness import hold_external_ids
from retoma.rules.states import FindingKind, ImportStatus
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.models import Customer, Import, Organization, Subscription
from retoma.store.transactions import atomic

MAX_SAVED_OMISSIONS = 1000


class Writer:
    def __init__(self, organization: Organization, file_name: str, now: datetime, interrupted: Import | None) -> None:
        self.organization = organization
        self.file_name = file_name
        self.now = now
        self.record = interrupted

    async def write(self, entries: Spool[Entry], report: Report, progress: Progress) -> Import | None:
        """None if there was nothing to write."""
        done = report.new_count = 0
        for chunk in entries:
            if corrected := [entry for entry in chunk if entry.stored is not None]:
                await correct_subscriptions(self.organization, corrected, self.now)
            new = [entry for entry in chunk if entry.stored is None]
            written = await self._write_chunk(new) if new else 0
            report.new_count += written
            report.existing_count += len(new) - written
            done += len(chunk)
            progress(Stage.WRITING, done, entries.count)
            await asyncio.sleep(REST_SECONDS)
        return self.record and await self._finish(self.record, report)

    @atomic
    async def _write_chunk(self, entries: list[Entry]) -> int:
        organization_id = self.organization.id
        await lock_imports(organization_id)
        # In the order in which another system's report takes them.
        await hold_external_ids(Customer, organization_id, filter(None, (e.customer.external_id for e in entries)))
        await hold_external_ids(Subscription, organization_id, (entry.external_id for entry in entries))
        taken = await subscriptions_by_external_id(organization_id, [entry.external_id for entry in entries])
        if not (entries := [entry for entry in entries if entry.external_id not in taken]):
            return 0
        record = await self._count_in(len(entries))
        changes = Changes()
        await link_customers_and_cards(self.organization, entries, changes, self.now)
        for entry in entries:
            changes.add(entry.subscription).pending_import_id = record.id
        await changes.flush()
        await hold_if_billed_again(organization_id, {entry.subscription.customer_id for entry in entries}, self.now)
        await save_findings(record, (remark for entry in entries for remark in entry.remarks), self.now)
        return len(entries)

    async def _count_in(self, count: int) -> Import:
        if self.record is None:
            self.record = Import.new(
                organization_id=self.organization.id,
                file_name=self.file_name,
                status=ImportStatus.WRITING,
                created_at=self.now,
            )
            await rows.insert([self.record])
        record = await move_import(self.organization.id, self.record.id, (), ImportStatus.WRITING)
        record.subscription_count += count
        await rows.update([record], ("subscription_count",))
        return record

    @atomic
    async def _finish(self, record: Import, report: Report) -> Import:
        bad_rows = report.of_kind(FindingKind.BAD_ROW)
        await save_findings(record, (bad_rows + report.of_kind(FindingKind.LEFT_OUT))[:MAX_SAVED_OMISSIONS], self.now)
        writing, ready = (ImportStatus.WRITING,), ImportStatus.READY
        return await move_import(record.organization_id, record.id, writing, ready, bad_row_count=len(bad_rows))
