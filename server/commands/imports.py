"""Importing subscriptions from a file, and then activating or discarding the import."""

import json as json_format
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter

from retoma.billing.imports.options import AmountIs, AmountUnit, DateOrder, DecimalMark, ImportOptions
from retoma.rules.refusal import Refusal
from server.problem import Problem

if TYPE_CHECKING:
    from retoma.accounts.audit import Action
    from retoma.billing.imports.report import Progress, Report, Stage
    from retoma.recovery.import_activation import Activation
    from retoma.services import Services
    from retoma.store.models import Organization


app = App(name="imports", help="List, activate and discard imports.")

_ADVICE = {
    "encoding": "The option is --encoding.",
    "sheet": "The option is --sheet.",
    "columns": 'The option is --map FIELD="HEADER", or --map FIELD= for none. For a missing currency or interval, it '
    "is --default FIELD=VALUE.",
    "date_order": "Use --date-order dmy or --date-order mdy.",
    "decimal": "Give the decimal mark: --decimal comma or --decimal point.",
    "amount_unit": "Use --amount-unit major if 4990 means 4990.00, or --amount-unit minor if it means 49.90.",
    "amount_is": "Use --amount-is per-unit or --amount-is total.",
}


def import_subscriptions(
    file: Path,
    /,
    *,
    org: str,
    dry_run: bool = False,
    activate: bool = False,
    bill_current_period: bool = False,
    skip_bad_rows: bool = False,
    allow_duplicates: bool = False,
    columns: Annotated[list[str] | None, Parameter(name="--map")] = None,
    ignore_column: list[str] | None = None,
    default: list[str] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    decimal: Literal["comma", "point"] | None = None,
    amount_unit: Literal["major", "minor"] | None = None,
    amount_is: Literal["per-unit", "total"] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    json: bool = False,
) -> None:
    """Import subscriptions from a CSV file or an .xlsx workbook. Running it again changes nothing.

    Until an import is activated, a corrected file corrects its subscriptions.

    Args:
        file: With the columns external_id, name, email, amount, currency, interval, next_billing_at and card_token,
            or Stripe's export of subscriptions.
        org: The organization's id.
        dry_run: Check every row and card, and write nothing.
        activate: Start billing. Until then nobody is charged or e-mailed.
        bill_current_period: With --activate, bill once, at once, those whose date has passed. Otherwise they are
            first billed on their next date.
        skip_bad_rows: Import the good rows. Otherwise one bad row keeps all out.
        allow_duplicates: Import a row whose customer already has a subscription with that price and interval.
        columns: Which column holds a field, as in amount="Plan price". Repeat it for each.
        ignore_column: The header of a column that does not affect billing. Repeat it for each.
        default: A value for a missing column or a blank cell, as in currency=BRL. Repeat it for each.
        date_order: Whether 01/02/2027 has the day or the month first, if no row shows it.
        decimal: The decimal mark, if no row shows what 1.234 means.
        amount_unit: Whether 49.90 is written 49.90 (major) or 4990 (minor), if the file does not show it.
        amount_is: What the amount is for, where a quantity is above 1.
        encoding: Of a CSV file that is not in UTF-8, UTF-16 or Windows-1252, such as mac-roman.
        sheet: Of a workbook, by name.
        json: Print JSON, with every finding.
    """
    from server.commands.import_report import report_json, report_lines

    if bill_current_period and not activate:
        raise Problem("--bill-current-period needs --activate.")
    options = ImportOptions(
        dry_run=dry_run,
        skip_bad_rows=skip_bad_rows,
        allow_duplicates=allow_duplicates,
        encoding=encoding,
        sheet=sheet,
        columns=_pairs(columns, "--map"),
        ignored_columns=ignore_column or (),
        defaults=_pairs(default, "--default"),
        date_order=None if date_order is None else DateOrder(date_order),
        decimal=None if decimal is None else DecimalMark(decimal),
        amount_unit=None if amount_unit is None else AmountUnit(amount_unit),
        amount_is=None if amount_is is None else AmountIs(amount_is),
    )
    organization, report, activations = _import(file, org, options, activate, bill_current_period)
    if json:
        print(json_format.dumps(report_json(report, options, activations)))
    else:
        _print(report_lines(report, options, activations, organization))
    if report.is_refused:
        sys.exit(1)


@app.command(name="list")
def list_imports(*, org: str, json: bool = False) -> None:
    """List an organization's imports, oldest first.

    Args:
        org: The organization's id.
        json: Print JSON.
    """
    from retoma.store.models import Import
    from server.commands.import_report import import_json

    found = _run(org, lambda *_: Import.filter(organization_id=org).order_by("id"))
    if json:
        print(json_format.dumps([import_json(record) for record in found]))
    else:
        _print(f"{each.id}  {each.status.lower():10}  {each.subscription_count:9,}  {each.file_name}" for each in found)


@app.command(name="activate")
def activate_one(import_id: str, /, *, org: str, bill_current_period: bool = False, json: bool = False) -> None:
    """Start billing an import's subscriptions. Stop the other system's billing first.

    Args:
        import_id: As `retoma imports list` prints it.
        org: The organization's id.
        bill_current_period: Bill once, at once, those whose date has passed. Otherwise they are first billed on
            their next date.
        json: Print JSON.
    """
    from server.commands.import_report import activation_json, activation_lines

    activation = _run(
        org,
        lambda services, organization, progress: _activate(
            services, organization, import_id, bill_current_period, progress
        ),
    )
    _print([json_format.dumps(activation_json(activation))] if json else activation_lines(activation))


@app.command
def discard(import_id: str, /, *, org: str) -> None:
    """Delete what an import wrote, if it has not been activated.

    Args:
        import_id: As `retoma imports list` prints it.
        org: The organization's id.
    """
    from retoma.billing.imports.discarding import discard_import

    async def work(services: Services, organization: Organization, progress: Progress) -> None:
        async with _audited(services, organization, "importDiscard", import_id):
            await discard_import(organization.id, import_id, progress)

    _run(org, work)
    print(f"Import {import_id} is discarded.")


def _import(
    path: Path, org: str, options: ImportOptions, activate: bool, bill_current_period: bool
) -> tuple[Organization, Report, list[Activation]]:
    from retoma.billing.imports.importing import import_file

    async def work(
        services: Services, organization: Organization, progress: Progress
    ) -> tuple[Organization, Report, list[Activation]]:
        read = partial(import_file, services, organization, file, path.name, options, progress)
        if options.dry_run:
            return organization, await read(), []
        async with _audited(services, organization, "importCreate") as action:
            report = await read()
            action.target_id, action.changed_nothing = report.import_id, report.import_id is None
        activations = [
            await _activate(services, organization, each.id, bill_current_period, progress)
            for each in (report.imports if activate and not report.is_refused else ())
        ]
        return organization, report, activations

    with _open(path) as file:
        try:
            return _run(org, work)
        except Refusal as refusal:
            raise Problem(f"{refusal.message} {_ADVICE.get(refusal.field or '', '')}") from None


async def _activate(
    services: Services, organization: Organization, import_id: str, bill: bool, progress: Progress
) -> Activation:
    from retoma.recovery.import_activation import activate_import

    async with _audited(services, organization, "importActivate", import_id):
        return await activate_import(services, organization, import_id, bill_current_period=bill, progress=progress)


def _audited(
    services: Services, organization: Organization, name: str, import_id: str | None = None
) -> AbstractAsyncContextManager[Action]:
    from retoma.accounts.access import Principal
    from retoma.accounts.audit import audited

    return audited(services, Principal.operator(organization), name, import_id)


def _run[T](org: str, work: Callable[[Services, Organization, Progress], Awaitable[T]]) -> T:
    from retoma.store.lookup import load_organization
    from server.wiring import run_with_services

    async def run(services: Services, _: object) -> T:
        with _progress_bars() as progress:
            return await work(services, await load_organization(org), progress)

    return run_with_services(run)


@contextmanager
def _progress_bars() -> Iterator[Progress]:
    """On standard error, and only if that is a terminal."""
    from rich import progress
    from rich.console import Console

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bars:
        bar, shown = bars.add_task("", total=None), None

        def show(stage: Stage, done: int, total: int | None) -> None:
            nonlocal shown
            if stage is not shown:
                bars.reset(bar, total=total, description=(shown := stage).capitalize())
            bars.update(bar, completed=done)

        yield show


def _open(path: Path) -> IO[bytes]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise Problem(f"Cannot read {path}: {error.strerror}.") from None
    if not file.seekable():
        file.close()
        raise Problem(f"Cannot read {path}: it must be a file, not a pipe.")
    return file


def _pairs(given: list[str] | None, option: str) -> dict[str, str]:
    if any("=" not in pair for pair in given or ()):
        raise Problem(f"{option} takes a field, an equals sign and a value.")
    return {field.strip(): value.strip() for field, _, value in (pair.partition("=") for pair in given or ())}


def _print(lines: Iterable[str]) -> None:
    """A file's text must not reach the terminal as control codes."""
    encoding = sys.stdout.encoding
    for line in lines:
        text = "".join(c if c.isprintable() or c == "\n" else "?" for c in line)
        print(text.encode(encoding, "replace").decode(encoding))
