"""Importing subscriptions. No file is kept: the browser sends it once to be checked, and again to be imported."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import orjson
from starlette.responses import Response, StreamingResponse

from dashboard.findings import translate_finding
from dashboard.forms import Values, optional_choice
from dashboard.labels import label
from dashboard.paging import sheet_of
from dashboard.routing import Pages
from dashboard.visit import Visit
from retoma.accounts.sign_ins import DASHBOARD_PATH
from retoma.billing.imports.columns import FIELDS, FIELDS_WITH_DEFAULTS, REQUIRED_FIELDS, ColumnRefusal
from retoma.billing.imports.discarding import discard_import
from retoma.billing.imports.files import MEGABYTE
from retoma.billing.imports.importing import import_file
from retoma.billing.imports.options import AmountIs, AmountUnit, DateOrder, DecimalMark, ImportOptions
from retoma.billing.imports.records import findings_of, imports_of, list_waiting_imports, passed_dates
from retoma.billing.imports.report import Report, Stage
from retoma.recovery.import_activation import activate_import
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.states import FindingKind, Scope
from retoma.store.lookup import require
from retoma.store.models import Import

MAX_UPLOAD_BYTES = 50 * MEGABYTE
SHOWN_FINDINGS = 100
PROGRESS_SECONDS = 0.25
NDJSON = "application/x-ndjson"

pages = Pages()


@dataclass
class _Upload:
    """One submission of the form, as far as it has got."""

    visit: Visit
    report: Report | None = None
    headers: list[str] = field(default_factory=list)
    matched: dict[str, str] = field(default_factory=dict)
    path: str | None = None  # of the import that it wrote
    progress: dict[str, object] = field(default_factory=dict)

    async def run(self) -> None:
        visit = self.visit
        try:
            self.report = report = await (self._write() if "write" in visit.form else self._import())
        except Refusal as refusal:
            visit.refusal, self.headers = refusal, visit.form.getlist("header")
            if isinstance(refusal, ColumnRefusal):
                self.headers, self.matched = refusal.headers, refusal.matched
            return
        self.headers, self.matched = [*report.columns.values(), *report.ignored_columns], report.columns

    async def _write(self) -> Report:
        async with self.visit.change("importCreate") as action:
            report = await self._import()
            action.target_id, action.changed_nothing = report.import_id, report.import_id is None
        self.path = report.import_id and f"/imports/{report.import_id}"
        return report

    async def _import(self) -> Report:
        visit, file = self.visit, self.visit.upload
        if file is None or not file.filename:
            raise invalid("file", "Choose a file.")
        with file.file:
            options = _options(visit.form)
            return await import_file(visit.services, visit.organization, file.file, file.filename, options, self._note)

    def _note(self, stage: Stage, done: int, total: int | None) -> None:
        self.progress = {"stage": label(self.visit.gettext, stage), "done": done, "total": total}

    async def stream(self) -> AsyncIterator[bytes]:
        """Lines of JSON for imports.js: the progress, and then where to go or what to show."""
        work = asyncio.create_task(self.run())
        try:
            while not (await asyncio.wait([work], timeout=PROGRESS_SECONDS))[0]:
                yield orjson.dumps(self.progress) + b"\n"
            work.result()
        finally:
            work.cancel()
        if self.path:
            yield orjson.dumps({"location": DASHBOARD_PATH + self.path}) + b"\n"
        else:
            yield orjson.dumps({"html": self.visit.render("imports/outcome.html", **self.context)}) + b"\n"

    @property
    def context(self) -> dict[str, object]:
        conflicting = self.report.conflicting_columns if self.report else []
        return {
            "report": self.report,
            "problem": self._describe_refusal(),
            "ignorable_columns": list(dict.fromkeys([*self.visit.form.getlist("ignored_column"), *conflicting])),
            "headers": list(dict.fromkeys(self.headers)),
            "matched": self.matched,
            "values": self.visit.form,
            "fields": FIELDS,
            "required_fields": REQUIRED_FIELDS,
            "kinds": FindingKind,
            "shown_findings": SHOWN_FINDINGS,
            "max_bytes": MAX_UPLOAD_BYTES,
        }

    def _describe_refusal(self) -> dict[str, str | None] | None:
        """A translation of the refusal itself names the column and the line, which the generic text does not."""
        if (refusal := self.visit.refusal) is None:
            return None
        text = translate_finding(self.visit.gettext, refusal.message) or self.visit.explain(refusal)
        return {"field": refusal.field, "text": text}

    async def page(self) -> Response:
        waiting_imports = await list_waiting_imports(self.visit.organization.id)
        return self.visit.page("imports/new.html", waiting_imports=waiting_imports, **self.context)


def _options(form: Values) -> ImportOptions:
    """A column's choice is blank to leave it to Retoma, or `=` and the header, which is empty for none."""
    return ImportOptions(
        dry_run="write" not in form,
        skip_bad_rows=form.get("write") == "good_rows",
        allow_duplicates="allow_duplicates" in form,
        encoding=form.get("encoding") or None,
        sheet=form.get("sheet") or None,
        columns={name: choice[1:] for name in FIELDS if (choice := form.get(f"column_{name}"))},
        ignored_columns=form.getlist("ignored_column"),
        defaults={name: text for name in FIELDS_WITH_DEFAULTS if (text := form.get(f"default_{name}", "").strip())},
        date_order=optional_choice(form, "date_order", DateOrder),
        decimal=optional_choice(form, "decimal", DecimalMark),
        amount_unit=optional_choice(form, "amount_unit", AmountUnit),
        amount_is=optional_choice(form, "amount_is", AmountIs),
    )


@pages.get("/imports")
async def list_imports(visit: Visit) -> Response:
    return visit.page("imports/list.html", page=await sheet_of(visit, imports_of(visit.organization.id)))


@pages.get("/imports/new", Scope.WRITE)
async def new_import(visit: Visit) -> Response:
    return await _Upload(visit).page()


@pages.post("/imports/new", Scope.WRITE, max_upload_bytes=MAX_UPLOAD_BYTES)
async def upload(visit: Visit) -> Response:
    sent = _Upload(visit)
    if visit.request.headers.get("accept") == NDJSON:
        return StreamingResponse(sent.stream(), media_type=NDJSON, headers={"X-Accel-Buffering": "no"})
    await sent.run()
    return visit.redirect(sent.path) if sent.path else await sent.page()


@pages.get("/imports/{id}")
async def show_import(visit: Visit) -> Response:
    record = await require(Import, visit.organization.id, visit.id)
    findings = findings_of(record, optional_choice(visit.query, "kind", FindingKind))
    page, passed = await findings.page(SHOWN_FINDINGS, visit.query.get("after")), passed_dates(record, visit.now)
    return visit.page(
        "imports/import.html",
        record=record,
        waiting_imports=[each for each in await list_waiting_imports(record.organization_id) if each.id != record.id],
        kinds=FindingKind,
        findings=page.records,
        more=page.has_more and visit.url_with({"after": page.records[-1].id}),
        passed_count=await passed.count(),
    )


@pages.post("/imports/{id}/activate", Scope.CHARGE, shown_on=show_import)
async def activate(visit: Visit) -> Response:
    bill = "bill_current_period" in visit.form
    async with visit.change("importActivate", visit.id):
        await activate_import(visit.services, visit.organization, visit.id, bill_current_period=bill)
    return visit.done(f"/imports/{visit.id}", visit.gettext("Retoma now bills these subscriptions."))


@pages.post("/imports/{id}/discard", Scope.WRITE, shown_on=show_import)
async def discard(visit: Visit) -> Response:
    async with visit.change("importDiscard", visit.id):
        await discard_import(visit.organization.id, visit.id)
    return visit.done("/imports", visit.gettext("The import has been discarded."))
