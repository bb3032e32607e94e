"""The overview: what failed, what came back, and what needs attention."""

import asyncio
from datetime import date, timedelta
from itertools import count
from typing import Any

from starlette.datastructures import ImmutableMultiDict
from starlette.responses import Response

from dashboard import forms
from dashboard.paging import sheet_of
from dashboard.routing import Pages
from dashboard.visit import Visit
from retoma.billing.listing import found_payments
from retoma.insights.attention import invoices_with_unread_pix, needs_attention, recent_overpayments, stuck_charges
from retoma.insights.metrics import Metrics, recovery_metrics
from retoma.insights.periods import MetricsInterval, period_of_days
from retoma.recovery.lapsed_recoveries import LapsedAction, list_lapsed_recoveries, resolve_lapsed_recoveries
from retoma.rules.calendar import local_day
from retoma.rules.money import Money
from retoma.rules.refusal import invalid
from retoma.rules.states import FoundPaymentState, Scope
from retoma.store import rows
from retoma.store.models import Customer
from retoma.upkeep.found_payments import resolve_found_payment
from templates.formats import Formats

RANGES_DAYS = ("7", "30", "90", "365")
DEFAULT_RANGE = "90"
LONGEST_RANGE = timedelta(days=3660)
LARGEST_SHOWN = 5
MAX_LAPSED_SHOWN = 500  # each is a form field
# An interval is offered up to the first number of days, and is the default up to the second.
_INTERVALS = {MetricsInterval.DAY: (100, 31), MetricsInterval.WEEK: (740, 190), MetricsInterval.MONTH: (4000, 4000)}

pages = Pages()


@pages.get("/")
async def show_overview(visit: Visit) -> Response:
    days, first, last = _days_asked_for(visit)
    period, dates = period_of_days(first, last, visit.zone), {"from": first.isoformat(), "to": last.isoformat()}
    found = await recovery_metrics(visit.services, visit.organization, period)
    busiest = max(found, key=lambda metrics: (metrics.renewals_charged + metrics.reported_failures).count, default=None)
    metrics = next((metrics for metrics in found if metrics.currency == visit.query.get("currency")), busiest)
    lapsed = await list_lapsed_recoveries(visit.organization.id, MAX_LAPSED_SHOWN)
    return visit.page(
        "overview.html",
        values=ImmutableMultiDict(dates),
        period=period,
        days=days,
        ranges=[(length, visit.gettext("%(number)s days", number=length)) for length in RANGES_DAYS],
        currencies=[(metrics.currency, metrics.currency) for metrics in found],
        attention=await needs_attention(visit.services, visit.organization),
        lapsed=lapsed,
        lapsed_customers=await rows.select_by_id(Customer, (item.recovery.customer_id for item in lapsed)),
        lapsed_actions=LapsedAction,
        metrics=metrics,
        same_recoveries=dates | {"currency": metrics.currency if metrics else ""},
        **(await _details(visit, metrics, (last - first).days + 1) if metrics else {}),
    )


def _days_asked_for(visit: Visit) -> tuple[str | None, date, date]:
    last = forms.optional_day(visit.query, "to") or local_day(visit.now, visit.zone)
    if first := forms.optional_day(visit.query, "from"):
        if not timedelta() <= last - first <= LONGEST_RANGE:
            raise invalid("to", f"The last day must be from 0 to {LONGEST_RANGE.days} days after the first.")
        return None, first, last
    days = visit.query["days"] if visit.query.get("days") in RANGES_DAYS else DEFAULT_RANGE
    return days, last - timedelta(int(days) - 1), last


async def _details(visit: Visit, metrics: Metrics, days: int) -> dict[str, Any]:
    offered = [interval for interval, (most, _) in _INTERVALS.items() if days <= most]
    interval = forms.optional_choice(visit.query, "interval", MetricsInterval)
    if interval is None or interval not in offered:
        interval = next(interval for interval, (_, most) in _INTERVALS.items() if days <= most)
    largest, local = await metrics.largest_in_recovery(LARGEST_SHOWN), Formats(visit.locale, visit.zone)
    series, breakdowns, timing = await asyncio.gather(
        metrics.series(interval), metrics.breakdowns(), metrics.time_to_recover()
    )
    return {
        "interval": interval,
        "intervals": offered,
        "series": series,
        "breakdowns": breakdowns,
        "timing": timing,
        "largest": largest,
        "customers": await rows.select_by_id(Customer, (recovery.customer_id for recovery in largest)),
        "amount": lambda tally: local.money(Money(tally.amount_minor, metrics.currency)),
        "axis": _axis,
    }


def _axis(highest: int) -> list[int]:
    """Round amounts from zero, in at most five steps, with a little room above the highest."""
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    top = int(highest * 1.08) + 1
    step = next(step for step in steps if step * 5 >= top)
    return list(range(0, top + step, step))


@pages.post("/lapsed", Scope.CHARGE, shown_on=show_overview)
async def resolve_lapsed(visit: Visit) -> Response:
    action = forms.choice(visit.form, "action", LapsedAction)
    async with visit.change("lapsedRecoveriesResolve", fields=["action"]):
        await resolve_lapsed_recoveries(
            visit.services,
            visit.organization.id,
            action,
            recovery_ids=visit.form.getlist("recovery_ids"),
            confirm_cancel="confirm_cancel" in visit.form,
        )
    return visit.done("/", visit.gettext("Your decision has been applied."))


@pages.get("/found-payments")
async def list_found_payments(visit: Visit) -> Response:
    page = await sheet_of(visit, found_payments(visit.organization.id, FoundPaymentState.IN_DOUBT))
    customers = await rows.select_by_id(Customer, (payment.customer_id for payment in page.records))
    return visit.page("found_payments.html", page=page, customers=customers)


@pages.post("/found-payments/resolve", Scope.CHARGE, shown_on=list_found_payments)
async def resolve_found(visit: Visit) -> Response:
    payment_id = visit.form.get("id", "")
    async with visit.change("foundPaymentResolve", payment_id):
        await resolve_found_payment(visit.services, visit.organization.id, payment_id)
    return visit.done("/found-payments", visit.gettext("Your decision has been applied."))


@pages.get("/stuck")
async def list_stuck_charges(visit: Visit) -> Response:
    page = await sheet_of(visit, stuck_charges(visit.services, visit.organization))
    customers = await rows.select_by_id(Customer, (charge.customer_id for charge in page.records))
    return visit.page("stuck.html", page=page, customers=customers)


@pages.get("/unread-pix")
async def list_unread_pix(visit: Visit) -> Response:
    page = await sheet_of(visit, invoices_with_unread_pix(visit.services, visit.organization))
    customers = await rows.select_by_id(Customer, (invoice.customer_id for invoice in page.records))
    return visit.page("unread_pix.html", page=page, customers=customers)


@pages.get("/overpaid")
async def list_overpayments(visit: Visit) -> Response:
    page = await sheet_of(visit, recent_overpayments(visit.services, visit.organization))
    customers = await rows.select_by_id(Customer, (invoice.customer_id for invoice in page.records))
    return visit.page("overpaid.html", page=page, customers=customers, money=Money)
