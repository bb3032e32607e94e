"""An organization's recovery policy, and the versions that it has had."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import lru_cache
from typing import Any

import orjson
from pydantic import TypeAdapter

from retoma.accounts.timings import fitted_timing
from retoma.rules.calendar import parse_instant
from retoma.rules.declines import checked_codes
from retoma.rules.policy import PRESETS, FinalAction, Policy, PolicyPreset, checked_policy
from retoma.rules.refusal import ErrorCode, Refusal, invalid
from retoma.rules.schedule import plan_reminders, plan_steps, risks_visa_late_fee, step_reasons
from retoma.rules.timing import Clues, Why
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import lock_organization
from retoma.store.models import Experiment, Organization, PolicyVersion
from retoma.store.transactions import atomic

PREVIEWED_DECLINE = "insufficient_funds"
CARD_NOTICE = "email_on_card_expiring"  # it is sent outside any recovery, so only the organization's policy decides

_POLICY = TypeAdapter(Policy)


@dataclass(frozen=True, slots=True)
class PolicyEdit:
    """Starts from the preset if there is one, else from the current policy. `values` are fields of `Policy`."""

    values: Mapping[str, Any]
    preset: PolicyPreset | None = None
    confirm_cancel: bool = False

    @classmethod
    def to(cls, policy: Policy, *, confirm_cancel: bool = False) -> PolicyEdit:
        return cls({field.name: getattr(policy, field.name) for field in fields(policy)}, confirm_cancel=confirm_cancel)

    def without_card_notice(self) -> PolicyEdit:
        return replace(self, values={name: value for name, value in self.values.items() if name != CARD_NOTICE})


@dataclass(frozen=True, slots=True)
class Preview:
    policy: Policy
    first_failure_at: datetime
    steps: tuple[datetime, ...]
    reminders: tuple[datetime, ...]
    ends_at: datetime
    risks_visa_late_fee: bool
    reasons: tuple[Why, ...]  # only for a learned schedule, whose days are an example


def policy_of(version: PolicyVersion) -> Policy:
    return _parsed(orjson.dumps(version.settings))


@lru_cache(maxsize=1024)
def _parsed(settings: bytes) -> Policy:
    return _POLICY.validate_json(settings)


def policy_row(organization: Organization, policy: Policy, now: datetime) -> PolicyVersion:
    settings = _POLICY.dump_python(policy, mode="json")
    return PolicyVersion.new(
        organization_id=organization.id, version=organization.policy_version, settings=settings, created_at=now
    )


async def policy_versions(organization_id: str, versions: Iterable[int]) -> dict[int, PolicyVersion]:
    if not (wanted := sorted(set(versions))):
        return {}
    condition = f"organization_id = ? AND version IN ({', '.join('?' * len(wanted))})"
    return {row.version: row for row in await rows.select(PolicyVersion, condition, organization_id, *wanted)}


async def current_version(organization: Organization) -> PolicyVersion:
    return (await policy_versions(organization.id, [organization.policy_version]))[organization.policy_version]


async def stored_policy(organization_id: str, version: int) -> Policy:
    return policy_of((await policy_versions(organization_id, [version]))[version])


async def preview_policy(
    services: Services,
    organization: Organization,
    edit: PolicyEdit,
    first_failure_at: datetime | None = None,
    decline_code: str = PREVIEWED_DECLINE,
) -> Preview:
    """Learned days are those of the latest fit, for that decline and a customer who has never paid late."""
    policy = edited_policy(policy_of(await current_version(organization)), edit)
    start = parse_instant(first_failure_at or services.now(organization), "first_failure_at")
    zone = organization.zone
    [decline_code] = checked_codes((decline_code,), "decline_code")
    fitted = await fitted_timing(organization.id) if policy.is_learned else None
    clues = Clues(fitted.timing, decline_code) if fitted else None
    steps, reasons = plan_steps(policy, start, zone, clues=clues), step_reasons(policy, start, zone, clues)
    reminders = plan_reminders(policy, start, zone)
    is_risky = risks_visa_late_fee(steps, start, zone)
    return Preview(policy, start, steps, reminders, max(steps, default=start), is_risky, reasons)


@atomic
async def update_policy(services: Services, organization_id: str, edit: PolicyEdit) -> PolicyVersion:
    """Saving what is already in force makes no new version."""
    organization = await lock_organization(organization_id)
    in_force = await current_version(organization)
    current = policy_of(in_force)
    policy = edited_policy(current, edit)
    if policy == current:
        return in_force
    confirm_final_action(current, policy, edit.confirm_cancel)
    await refuse_during_experiment(organization_id, None)
    version = await store_version(services, organization, policy)
    organization.policy_version = version.version
    await rows.update([organization], ("policy_version",))
    return version


async def store_version(services: Services, organization: Organization, policy: Policy) -> PolicyVersion:
    """Under the organization's lock. Its own policy, its segments' and its experiments' share one series of numbers."""
    now = services.now(organization)
    [(latest,)] = await rows.query("SELECT max(version) FROM policy_version WHERE organization_id = ?", organization.id)
    version = policy_row(organization, policy, now)
    version.version = latest + 1
    await rows.insert([version])
    if policy.is_learned and organization.timing_fit_at is None:
        organization.timing_fit_at = now
        await rows.update([organization], ("timing_fit_at",))
    return version


def confirm_final_action(replaced: Policy | None, policy: Policy, is_confirmed: bool) -> None:
    cancelled_before = replaced is not None and replaced.final_action is FinalAction.CANCEL
    if policy.final_action is FinalAction.CANCEL and not cancelled_before and not is_confirmed:
        message = "Cancelling a subscription cannot be undone. Confirm that recoveries should end that way."
        raise Refusal(ErrorCode.CONFIRMATION_REQUIRED, message, field="confirm_cancel")


async def refuse_during_experiment(organization_id: str, segment_id: str | None) -> None:
    """Its arms take all of those recoveries, so a change would look saved and do nothing."""
    running = Experiment.filter(organization_id=organization_id, segment_id=segment_id, stopped_at=None)
    if experiment := await running.first():
        raise invalid("experiment", f"The experiment “{experiment.name}” is running on this policy. Stop it first.")


def edited_policy(current: Policy, edit: PolicyEdit) -> Policy:
    policy = replace(current if edit.preset is None else PRESETS[edit.preset], **edit.values)
    if not policy.is_day_based and "retry_at_local_time" not in edit.values:
        policy = replace(policy, retry_at_local_time=None)  # it belonged to the schedule that was replaced
    return checked_policy(policy)


async def edited_for_recoveries(organization: Organization, current: Policy, edit: PolicyEdit) -> Policy:
    """A segment's policy, or an arm's. Not even a preset changes the card notice, which adoption would put in force."""
    if CARD_NOTICE not in edit.values:
        return replace(edited_policy(current, edit), email_on_card_expiring=current.email_on_card_expiring)
    if edit.values[CARD_NOTICE] != policy_of(await current_version(organization)).email_on_card_expiring:
        raise invalid(CARD_NOTICE, "Only the organization's policy decides this. Leave it out, or change it there.")
    return edited_policy(current, edit)
