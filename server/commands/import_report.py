"""An import's report, for a terminal and as JSON."""

import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from retoma.billing.imports.options import ImportOptions
from retoma.billing.imports.report import Finding, Report
from retoma.recovery.import_activation import Activation
from retoma.rules.states import FindingKind
from retoma.store.models import Import, Organization

SHOWN_FINDINGS = 20

_TITLES = {FindingKind.BAD_ROW: "Bad rows", FindingKind.REVIEW: "To review", FindingKind.LEFT_OUT: "Left out"}
_FLAG_BY_OPTION = {"ignored_columns": "--ignore-column", "allow_duplicates": "--allow-duplicates"}


def report_json(report: Report, options: ImportOptions, activations: list[Activation]) -> dict[str, Any]:
    is_written = not options.dry_run and not report.is_refused
    return {
        "dry_run": options.dry_run,
        "format": "stripe" if report.is_stripe_export else "table",
        "columns": report.columns,
        "ignored_columns": report.ignored_columns,
        "rows": report.row_count,
        "new": report.new_count,
        "imported": report.new_count if is_written else 0,
        "existing": report.existing_count,
        "corrected": report.corrected_count,
        "removed": report.removed_count,
        "totals": {total.currency: str(total.amount) for total in report.totals},
        "errors": findings_json(report.of_kind(FindingKind.BAD_ROW)),
        "review": findings_json(report.of_kind(FindingKind.REVIEW)),
        "left_out": findings_json(report.of_kind(FindingKind.LEFT_OUT)),
        "activated": [activation_json(activation) for activation in activations],
        "waiting": [import_json(record) for record in _waiting(report, activations)],
        "other_waiting": [import_json(record) for record in report.unrelated],
    }


def findings_json(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    return [
        {"line": line, "external_id": external_id, "column": column, "message": message}
        | ({"option": _FLAG_BY_OPTION[option]} if option else {})
        for _, line, external_id, column, message, option in findings
    ]


def import_json(record: Import) -> dict[str, Any]:
    status, count = record.status.lower(), record.subscription_count
    return {"id": record.id, "file": record.file_name, "status": status, "subscriptions": count}


def activation_json(activation: Activation) -> dict[str, Any]:
    return import_json(activation.record) | {"passed_dates": findings_json(activation.passed_dates)}


def report_lines(
    report: Report, options: ImportOptions, activations: list[Activation], organization: Organization
) -> Iterator[str]:
    kind = " of a Stripe export" if report.is_stripe_export else ""
    yield f"Read {_counted(report.row_count, 'row')}{kind}."
    if renamed := [f"{header} as {field}" for field, header in report.columns.items() if header != field]:
        yield f"Columns: {', '.join(renamed)}"
    if report.ignored_columns:
        yield f"Ignored columns: {', '.join(report.ignored_columns)}"
    for each in report.sample:
        period = (
            each.interval.lower() if each.interval_count == 1 else _counted(each.interval_count, each.interval.lower())
        )
        first_at = each.anchor_at.astimezone(organization.zone).isoformat(" ", "minutes")
        yield f"  {each.external_id}: {each.money.amount} {each.currency} every {period}, from {first_at}"
    for finding_kind, title in _TITLES.items():
        yield from _section(title, report.of_kind(finding_kind))
    yield ""
    yield from _format_option_advice(report)
    yield _outcome(report, options)
    yield from _format_corrections(report, options)
    for activation in activations:
        yield from activation_lines(activation)
    for import_id, unlisted_count in report.unlisted_count_by_import.items():
        yield (
            f"Import {import_id} also holds {_counted(unlisted_count, 'subscription')} that this file does not list. "
            "To bill only this file's rows, discard that import and import this file again."
        )
    is_outdated = (report.corrected_count or report.removed_count) and (options.dry_run or report.is_refused)
    for record in () if is_outdated else _waiting(report, activations):
        yield f"Nobody in {record.id} is charged or e-mailed yet. Stop the other system's billing, then run:"
        yield f"  retoma imports activate {record.id} --org {organization.id}"
    for record in report.unrelated:
        count = _counted(record.subscription_count, "subscription")
        yield f"An earlier import is still waiting: {record.id}, {record.file_name}, {count}. Activate or discard it."


def _format_option_advice(report: Report) -> Iterator[str]:
    if report.conflicting_columns:
        flags = " ".join(f"--ignore-column {shlex.quote(header)}" for header in report.conflicting_columns)
        yield 'Unread columns may affect billing. Read one with --map FIELD="HEADER", or correct the rows.'
        yield f"If the rows are right as they are, use {flags}"
    if report.needs_option("allow_duplicates"):
        yield "If those customers do have several subscriptions with one price and interval, use --allow-duplicates."


def _format_corrections(report: Report, options: ImportOptions) -> Iterator[str]:
    if report.corrected_count or report.removed_count:
        counts = f"{report.corrected_count:,} corrected, {report.removed_count:,} removed"
        if options.dry_run or report.is_refused:
            yield f"Earlier imports still hold the previous values. Importing this file would leave {counts}."
        else:
            yield f"In earlier imports that are waiting: {counts}."


def activation_lines(activation: Activation) -> Iterator[str]:
    yield f"Import {activation.record.id} is active: {_counted(activation.record.subscription_count, 'subscription')}."
    yield from _section("Dates that had passed", activation.passed_dates)


def _outcome(report: Report, options: ImportOptions) -> str:
    totals = ", ".join(f"{total.amount} {total.currency}" for total in report.totals)
    new = _counted(report.new_count, "subscription") + (f" ({totals})" if totals else "")
    existing = f" Already there, and unchanged: {report.existing_count:,}." if report.existing_count else ""
    if report.is_refused:
        return f"Nothing was imported. Mend the bad rows, or use --skip-bad-rows to import {new}.{existing}"
    return f"Dry run: would import {new}.{existing}" if options.dry_run else f"Imported {new}.{existing}"


def _section(title: str, findings: list[Finding]) -> Iterator[str]:
    if findings:
        yield f"\n{title}: {len(findings):,}"
    for _, line, external_id, column, message, _ in findings[:SHOWN_FINDINGS]:
        place = (f"line {line}" if line else None, external_id, column and f"column {column}")
        yield f"  {', '.join(filter(None, place))}: {message}"
    if len(findings) > SHOWN_FINDINGS:
        yield f"  and {len(findings) - SHOWN_FINDINGS:,} more, which --json lists"


def _waiting(report: Report, activations: list[Activation]) -> list[Import]:
    return report.overlapping + ([] if activations else report.imports)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
