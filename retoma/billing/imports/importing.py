"""Importing a file of subscriptions: survey it, check all of it, and only then write."""

from collections import Counter
from datetime import datetime
from tempfile import TemporaryFile
from typing import IO

from retoma.billing.imports.checking import Checker
from retoma.billing.imports.correcting import begin_correction, finish_correction, remove_subscriptions
from retoma.billing.imports.entries import Entry, RowReader
from retoma.billing.imports.options import ImportOptions
from retoma.billing.imports.records import list_waiting_imports, waiting_count
from retoma.billing.imports.report import Progress, Report, unwatched
from retoma.billing.imports.spool import Spool
from retoma.billing.imports.survey import Line, survey_file
from retoma.billing.imports.writing import Writer
from retoma.rules.language import language_of
from retoma.rules.states import FindingKind, ImportStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import Import, Organization


async def import_file(
    services: Services,
    organization: Organization,
    file: IO[bytes],
    file_name: str,
    options: ImportOptions,
    progress: Progress = unwatched,
) -> Report:
    """Bad rows are in the report. A file that cannot be read, or reads two ways, is a `Refusal`."""
    with TemporaryFile() as for_lines, TemporaryFile() as for_entries:
        lines, entries, now = Spool[Line](for_lines), Spool[Entry](for_entries), services.now(organization)
        survey = await survey_file(file, options, language_of(organization.locale), lines, progress)
        report = Report(survey.layout.is_stripe_export, survey.layout.columns, survey.layout.ignored, lines.count)
        checker = Checker(services, organization, RowReader(organization, now, survey, options), report, progress)
        await checker.check(lines, entries)
        await _sort_earlier_imports(organization, report, checker.row_count_by_import)
        report.is_refused = bool(report.of_kind(FindingKind.BAD_ROW)) and not options.skip_bad_rows
        if not options.dry_run and not report.is_refused:
            await _write_changes(checker, entries, file_name, now)
    return report


async def _write_changes(checker: Checker, entries: Spool[Entry], file_name: str, now: datetime) -> None:
    organization, report = checker.organization, checker.report
    removed, corrected = checker.import_id_by_removed_id, checker.import_id_by_corrected_id
    await begin_correction(organization.id, {*removed.values(), *corrected.values()}, now)
    await remove_subscriptions(organization.id, removed.keys())
    interrupted = next((each for each in report.imports if each.status is ImportStatus.WRITING), None)
    shown_name = "".join(filter(str.isprintable, file_name))[:255]
    if record := await Writer(organization, shown_name, now, interrupted).write(entries, report, checker.progress):
        report.imports = [*(each for each in report.imports if each.id != record.id), record]
    if checker.row_count_by_import:
        report.emptied = await finish_correction(organization.id, checker.row_count_by_import.keys())
        report.imports = await _reload_waiting(report.imports)
        report.overlapping = await _reload_waiting(report.overlapping)


async def _reload_waiting(records: list[Import]) -> list[Import]:
    ids = {record.id for record in records}
    return await rows.select(Import, "id IN ? AND status != 'DISCARDED' ORDER BY id", ids)


async def _sort_earlier_imports(organization: Organization, report: Report, row_count_by_import: Counter[str]) -> None:
    """An import that holds nothing but this file's rows is an earlier run of it, whatever the file was called."""
    for record in await list_waiting_imports(organization.id):
        if record.id not in row_count_by_import:
            report.unrelated.append(record)
        elif unlisted_count := await waiting_count(record) - row_count_by_import[record.id]:
            report.overlapping.append(record)
            report.unlisted_count_by_import[record.id] = unlisted_count
        else:
            report.imports.append(record)
