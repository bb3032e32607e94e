"""Paying by Pix. Only the POST makes a code; its page then watches for the payment."""

from collections.abc import Mapping, Sequence

import segno
from markupsafe import Markup
from starlette.responses import PlainTextResponse, Response

from portal.pages import Visit
from portal.payer_form import read_payer_form
from portal.protection import read_form
from portal.views import through_link
from retoma.gateways.sandbox import SANDBOX
from retoma.recovery.pix_offers import (
    is_pix_offered,
    may_have_been_paid,
    offer_pix,
    pay_sandbox_pix,
    pix_status,
    watch_pix,
)
from retoma.recovery.quotes import sum_lines
from retoma.recovery.statement import LinkState
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import PixStatus
from retoma.store.models import Invoice, PixCode

_WATCHED = ("preparing", "waiting", "card_pending", "checking")
_FAILURES = {ErrorCode.RATE_LIMITED: ("pix/too_many_codes", 429), ErrorCode.GATEWAY_UNAVAILABLE: ("pix/failed", 503)}


@through_link
async def ask_for_code(visit: Visit) -> Response:
    form = await read_form(visit.request)
    if not is_pix_offered(visit.services, visit.statement):
        return visit.redirect()
    payer = read_payer_form(form)
    if payer.wrong_fields:
        return _payer_page(visit, 422, form, payer.wrong_fields)
    try:
        code = await offer_pix(visit.services, visit.statement, form.get("invoice", ""), payer.details)
    except Refusal as refusal:
        if refusal.field in ("tax_id", "phone"):
            return _payer_page(visit, 200, form)
        return visit.page(*_FAILURES[refusal.code]) if refusal.code in _FAILURES else visit.redirect()
    return visit.redirect(f"/pix/{code.id}")


@through_link
async def show_code(visit: Visit) -> Response:
    if (found := await _watch(visit)) is None:
        return visit.redirect()
    visit = await visit.reload_statement()
    (code, invoice), stage = found, _stage(visit, *found)
    if stage in ("expired", "failed") and visit.statement.state is LinkState.EXPIRED:
        return visit.redirect()
    shown = visit.statement.invoice
    return visit.page(
        f"pix/{stage}",
        script_connects_to="'self'" if stage in _WATCHED else None,
        code=code,
        invoice=invoice,
        stage=stage,
        version=_compute_version(visit),
        qr_code=_qr_code(code.text) if stage == "waiting" and code.text else None,
        is_simulated=code.gateway == SANDBOX,
        may_renew=shown is not None and shown.id == invoice.id and is_pix_offered(visit.services, visit.statement),
    )


@through_link
async def tell_stage(visit: Visit) -> Response:
    """For the page's script, which reloads the page when this changes."""
    found = await _watch(visit)
    return PlainTextResponse(_stage(visit, *found) if found else "gone", headers={"X-Version": _compute_version(visit)})


@through_link
async def pay_in_sandbox(visit: Visit) -> Response:
    await read_form(visit.request)
    if (found := await _watch(visit)) is None:
        return visit.redirect()
    code, organization = found[0], visit.statement.organization
    if code.gateway == SANDBOX and pix_status(visit.services, organization, code) is PixStatus.WAITING:
        await pay_sandbox_pix(visit.services, organization, code.id)
    return visit.redirect(f"/pix/{code.id}")


async def _watch(visit: Visit) -> tuple[PixCode, Invoice] | None:
    return await watch_pix(visit.services, visit.statement, visit.request.path_params["pix_id"])


def _stage(visit: Visit, code: PixCode, invoice: Invoice) -> str:
    """The code is hidden as soon as paying it could be paying twice."""
    status = pix_status(visit.services, visit.statement.organization, code)
    if status is not PixStatus.PAID and not invoice.status.is_payable:
        return "not_needed"
    if status is PixStatus.WAITING and visit.statement.is_processing:
        return "card_pending"
    if may_have_been_paid(visit.services, visit.statement.organization, code):
        return "checking"
    return status.lower()


def _compute_version(visit: Visit) -> str:
    """Changes with the subscription's status or debt, both of which a code's page states."""
    statement = visit.statement
    lines = [] if statement.state is LinkState.EXPIRED else statement.unpaid_lines
    totals = (f"{total.minor}{total.currency}" for total in sum_lines(lines))
    return "-".join((statement.subscription.status if statement.subscription else "", *totals))


def _payer_page(visit: Visit, status: int, form: Mapping[str, str], wrong_fields: Sequence[str] = ()) -> Response:
    return visit.page("pix/payer", status, typed=form, wrong_fields=wrong_fields)


def _qr_code(text: str) -> Markup:
    """The drawing holds none of the text."""
    return Markup(segno.make_qr(text, error="m").svg_inline(omitsize=True, light="#fff"))
