"""The second pass: check every row, against the rules, the database and the gateway. It writes nothing."""

import asyncio
from collections import Counter
from functools import cached_property

from retoma.billing.imports.card_reader import CONCURRENT_CALLS, CardReader
from retoma.billing.imports.corrections import compute_checksums, list_changed_fields
from retoma.billing.imports.doubles import DuplicateIndex, subscriptions_held, with_same_number, with_same_terms
from retoma.billing.imports.entries import Entry, RowReader
from retoma.billing.imports.people import Directory, Identities
from retoma.billing.imports.report import Finding, Progress, Report, Stage
from retoma.billing.imports.spool import CHUNK_ROWS, Spool
from retoma.billing.imports.survey import Line
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.states import FindingKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import Organization, Subscription

SAMPLE_SIZE = 3

_NO_CARD = "It has no card. Unless one is added, its first renewal asks the subscriber for one."


class Checker:
    def __init__(
        self, services: Services, organization: Organization, reader: RowReader, report: Report, progress: Progress
    ) -> None:
        self.services = services
        self.organization = organization
        self.reader = reader
        self.report = report
        self.progress = progress
        self.identities = Identities()
        self.done = 0
        self.duplicates = DuplicateIndex()
        self.row_count_by_import = Counter[str]()  # this file's rows that already wait in an import
        self.import_id_by_corrected_id: dict[str, str] = {}  # by subscription id
        self.import_id_by_removed_id: dict[str, str] = {}

    @cached_property
    def cards(self) -> CardReader:
        """Only a file that has cards needs a gateway."""
        line = self.services.gateways.line(self.organization)
        layout = self.reader.survey.layout
        missing_columns = layout.list_missing_stripe_columns() if layout.is_stripe_export else ()
        return CardReader(line, finds_default_cards=layout.is_stripe_export, missing_columns=missing_columns)

    async def check(self, lines: Spool[Line], entries: Spool[Entry]) -> None:
        for chunk in lines:
            read = await asyncio.to_thread(list, map(self.reader.read, chunk))
            new = await self._without_existing(read)
            self._advance(len(chunk) - len(new))
            entries.add(await self._accept(new))
        self.report.findings.sort(key=lambda finding: finding.line or 0)
        self.report.conflicting_columns = list(self.reader.conflicting_columns)
        self.report.removed_count = len(self.import_id_by_removed_id)

    async def _without_existing(self, read: list[Entry | Finding]) -> list[Entry]:
        existing = await subscriptions_by_external_id(self.organization.id, [item.external_id for item in read])
        new = []
        for item in read:
            known = existing.get(item.external_id)
            if isinstance(item, Finding):
                self._reject_row(item, known)
            elif known is None or self._is_correction(item, known):
                new.append(item)
            else:
                self._note_existing(item, known)
        return new

    def _is_correction(self, entry: Entry, known: Subscription) -> bool:
        if known.pending_import_id is None or known.status.is_final:
            return False
        previous = known.import_checksums or compute_checksums(known, entry.customer, entry.token)
        entry.changed_fields = list_changed_fields(previous, entry.subscription.import_checksums or "")
        if entry.changed_fields:
            entry.stored, self.import_id_by_corrected_id[known.id] = known, known.pending_import_id
        return bool(entry.changed_fields)

    def _reject_row(self, finding: Finding, known: Subscription | None) -> None:
        """A row that is not imported must not be billed as an earlier file had it."""
        repeats = self.reader.survey.repeats
        is_copy = finding.line in repeats and repeats[finding.line or 0] not in repeats
        if known is not None and not is_copy:
            if known.pending_import_id is not None:
                self.row_count_by_import[known.pending_import_id] += known.id not in self.import_id_by_removed_id
                if not known.status.is_final:
                    self.import_id_by_removed_id[known.id] = known.pending_import_id
            elif finding.kind is FindingKind.LEFT_OUT and not known.status.is_final:
                message = f"The file says that it has ended, but {known.id} has not. Cancel it, or it may be billed."
                finding = finding._replace(kind=FindingKind.BAD_ROW, message=message)
        self.report.findings.append(finding)

    def _reject_entry(self, entry: Entry, refusal: Refusal, option: str | None = None) -> None:
        finding = self.reader.bad_row(entry.line, entry.external_id, refusal)
        self._reject_row(finding._replace(option=option), entry.stored)

    def _note_existing(self, entry: Entry, known: Subscription) -> None:
        if known.pending_import_id is not None:
            self.row_count_by_import[known.pending_import_id] += 1
        elif known.billed_by is not None:
            message = f"It exists as {known.id}, which another system bills. An import does not take it over."
            self.report.findings.append(self.reader.remark(entry, "external_id", message))
        elif difference := _difference(entry.subscription, known):
            message = f"It exists as {known.id}, where this differs. An import never changes a subscription."
            if not known.status.is_final:
                self._reject_entry(entry, invalid(difference, message))
                return
            self.report.findings.append(self.reader.remark(entry, difference, message))
        self.report.existing_count += 1

    async def _accept(self, entries: list[Entry]) -> list[Entry]:
        named = {entry.line for entry in entries if entry.customer.gateway_customer_id}
        entries = await self._with_cards(entries)
        directory, accepted = await Directory.load(self.organization.id, [entry.customer for entry in entries]), []
        for entry, stored in zip(entries, await subscriptions_held(directory, entries), strict=True):
            held = [each for each in stored if not self._is_superseded(each)]
            known = directory.match(entry.customer)
            if known is not None and entry.may_update_customer(known):
                known = None
            if refusal := _renumbering(entry, held) or self.identities.objection(
                entry.line, entry.customer, known, names_owner=entry.line in named
            ):
                self._reject_entry(entry, refusal)
            elif (duplicate := self._describe_duplicate(entry, held)) and not self.reader.options.allow_duplicates:
                self._reject_entry(entry, invalid("external_id", duplicate), "allow_duplicates")
            else:
                if duplicate:
                    entry.remarks.append(self.reader.remark(entry, "external_id", duplicate))
                self.duplicates.add_entry(entry)
                self._count(entry)
                accepted.append(entry)
        return accepted

    def _is_superseded(self, subscription: Subscription) -> bool:
        return subscription.id in self.import_id_by_corrected_id or subscription.id in self.import_id_by_removed_id

    def _describe_duplicate(self, entry: Entry, held: list[Subscription]) -> str | None:
        if line := self.duplicates.find_line(entry):
            return f"Line {line} has the same customer, price and interval. Both would be billed."
        if twin := with_same_terms(entry, held):
            return f"This customer already has {twin.id}, with the same price and interval. Both may be billed."
        return None

    async def _with_cards(self, entries: list[Entry]) -> list[Entry]:
        if not any(entry.token or self.reader.survey.layout.is_stripe_export for entry in entries):
            self._advance(len(entries))
            return entries
        good, size = [], CONCURRENT_CALLS if self.cards.rate else CHUNK_ROWS
        for start in range(0, len(entries), size):
            group = entries[start : start + size]
            for entry, refusal in zip(group, await self.cards.read(group), strict=True):
                if refusal is None:
                    good.append(entry)
                else:
                    self._reject_entry(entry, refusal)
            self._advance(len(group))
        return good

    def _count(self, entry: Entry) -> None:
        report, subscription = self.report, entry.subscription
        if entry.card is None and subscription.next_renewal_at is not None:
            entry.remarks.append(self.reader.remark(entry, "card_token", _NO_CARD))
        if entry.stored is not None and (import_id := entry.stored.pending_import_id):
            message = f"This row corrects the earlier one in {import_id}."
            entry.remarks.append(self.reader.remark(entry, entry.changed_fields[0], message))
            self.row_count_by_import[import_id] += 1
            report.corrected_count += 1
        else:
            report.new_count += 1
            report.minor_by_currency[subscription.currency] += subscription.amount_minor
        report.findings += entry.remarks
        if len(report.sample) < SAMPLE_SIZE:
            report.sample.append(subscription)

    def _advance(self, count: int) -> None:
        self.done += count
        self.progress(Stage.CHECKING, self.done, self.report.row_count)


async def subscriptions_by_external_id(organization_id: str, ids: list[str | None]) -> dict[str | None, Subscription]:
    found = await rows.select(
        Subscription, "organization_id = ? AND external_id IN ?", organization_id, set(ids) - {None}
    )
    return {subscription.external_id: subscription for subscription in found}


def _renumbering(entry: Entry, held: list[Subscription]) -> Refusal | None:
    if (twin := with_same_number(entry, held)) is None:
        return None
    message = f"This customer already has {twin.external_id}, the same id but for leading zeros. Write it that way."
    return invalid("external_id", message)


def _difference(read: Subscription, known: Subscription) -> str | None:
    """The first field that matters to billing. Once activated, dates and status move by themselves."""
    differs = {
        "amount": read.money != known.money,
        "interval": (read.interval, read.interval_count) != (known.interval, known.interval_count),
        "status": known.status.is_live and not read.status.is_live,
        "ends_at": read.ends_at is not None and read.ends_at != known.ends_at,
    }
    return next((field for field, is_different in differs.items() if is_different), None)
