"""The organization's own recovery policy."""

from dataclasses import fields

from starlette.responses import Response

from dashboard.policy_editor import Editor
from dashboard.routing import Pages
from dashboard.visit import Visit
from retoma.accounts.policies import policy_of, update_policy
from retoma.recovery.circuit_breaker import close_circuits
from retoma.recovery.pausing import pause_charging, resume_charging
from retoma.rules.policy import Policy
from retoma.rules.states import Scope

PATH = "/settings/recovery"

pages = Pages()


@pages.get(PATH)
async def show_policy(visit: Visit) -> Response:
    return await _editor(visit).show()


@pages.post(PATH, Scope.READ, shown_on=show_policy)
async def preview_or_save(visit: Visit) -> Response:
    editor = _editor(visit)
    if dates := await editor.dates_first():
        return dates
    async with visit.change("recoveryPolicyUpdate") as action:
        saved = await update_policy(visit.services, visit.organization.id, editor.edit)
        before, after = await editor.saved_policy(), policy_of(saved)
        names = (field.name for field in fields(Policy))
        action.target_id = saved.id
        action.fields = [name for name in names if getattr(before, name) != getattr(after, name)]
    return visit.done(PATH, visit.gettext("Version %(number)s is in force for new failures.", number=saved.version))


def _editor(visit: Visit) -> Editor:
    return Editor(visit, "settings/recovery.html", visit.organization.policy_version)


@pages.post("/charging/pause", Scope.WRITE)
async def pause(visit: Visit) -> Response:
    async with visit.change("chargingPause", visit.organization.id):
        await pause_charging(visit.services, visit.organization.id)
    return visit.redirect("/")


@pages.post("/charging/resume", Scope.CHARGE)
async def resume(visit: Visit) -> Response:
    async with visit.change("chargingResume", visit.organization.id):
        await resume_charging(visit.services, visit.organization.id)
    return visit.done("/", visit.gettext("Charging has resumed."))


@pages.post("/circuit-breaker/close", Scope.CHARGE)
async def close_circuit_breaker(visit: Visit) -> Response:
    async with visit.change("circuitBreakerClose", visit.organization.id):
        await close_circuits(visit.services, visit.organization.id)
    visit.services.wake(visit.organization.id)
    return visit.done("/", visit.gettext("Charging has resumed."))
