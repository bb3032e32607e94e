"""What to do with a recovery's next step, once its time has come."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple
from zoneinfo import ZoneInfo

from retoma.rules.calendar import at_local, end_of_local_day, local_day, local_time
from retoma.rules.policy import OnHardDecline, Policy
from retoma.rules.states import Reason

MAX_LATENESS = timedelta(hours=6)
# An advised wait starts when the previous step really ran, a moment after its planned time.
CLOCK_SLACK = timedelta(minutes=5)


class Pause(NamedTuple):
    since: datetime
    by_merchant: bool  # otherwise a gateway fault, which may clear at any moment


@dataclass(slots=True)
class StepFacts:
    policy: Policy
    zone: ZoneInfo
    now: datetime
    planned_at: datetime
    due_at: datetime  # later than planned once a cap has deferred the step
    following_at: datetime | None
    last_charged_at: datetime | None  # this invoice's last automatic charge
    card_allowed_at: datetime | None  # None without a usable card
    charge_pending: bool
    pause: Pause | None
    queued_since: datetime | None  # since when work has been waiting on the gateway's rate limit
    was_parked: bool = False  # it has been waiting out a gateway fault


class Action(Enum):
    CHARGE = auto()
    SKIP = auto()  # counted
    MISS = auto()  # counted
    DROP = auto()  # not counted
    DEFER = auto()
    PARK = auto()  # until charging resumes, or `until`
    END = auto()


class Decision(NamedTuple):
    action: Action
    reason: Reason | None = None
    until: datetime | None = None

    @property
    def is_for_want_of_a_card(self) -> bool:
        return self.reason in (Reason.WAITING_FOR_CARD, Reason.HARD_DECLINE)


_CHARGE = Decision(Action.CHARGE)


def decide_step(step: StepFacts) -> Decision:
    pause = step.pause
    if _is_too_late(step, step.now):
        if step.was_parked or (pause and not _is_too_late(step, pause.since)):
            return Decision(Action.DROP, Reason.CHARGING_PAUSED)
        return Decision(Action.MISS, Reason.TOO_LATE)
    if pause and pause.by_merchant:
        return Decision(Action.DROP, Reason.CHARGING_PAUSED)
    if pause:
        return Decision(Action.PARK, until=_last_chance(step))
    if step.charge_pending:
        return Decision(Action.SKIP, Reason.CHARGE_PENDING)
    if step.card_allowed_at is None:
        if step.policy.on_hard_decline is OnHardDecline.END:
            return Decision(Action.END, Reason.HARD_DECLINE)
        return Decision(Action.SKIP, Reason.WAITING_FOR_CARD)
    if _was_charged_today(step):
        return Decision(Action.SKIP, Reason.ALREADY_CHARGED_TODAY)
    if step.card_allowed_at > step.now:
        until = _deferral(step, step.card_allowed_at)
        return Decision(Action.DEFER if until else Action.SKIP, Reason.CARD_LIMIT, until)
    return _CHARGE


def compute_step_deadline(policy: Policy, due_at: datetime, zone: ZoneInfo) -> datetime:
    """Return the latest instant at which a step due at `due_at` may start."""
    if policy.retry_at_local_time is not None:
        return end_of_local_day(due_at, zone)
    return due_at + MAX_LATENESS


def _deadline(step: StepFacts) -> datetime:
    return compute_step_deadline(step.policy, step.due_at, step.zone)


def _waited_in_queue(step: StepFacts) -> bool:
    return step.queued_since is not None and step.queued_since <= _deadline(step)


def _is_too_late(step: StepFacts, moment: datetime) -> bool:
    if step.following_at is not None and step.following_at <= moment:
        return True
    return moment > _deadline(step) and not _waited_in_queue(step)


def _last_chance(step: StepFacts) -> datetime | None:
    """When a step that is waiting out a gateway fault becomes too late, if ever."""
    if _waited_in_queue(step):
        return step.following_at
    too_late = _deadline(step) + timedelta.resolution
    return min(too_late, step.following_at or too_late)


def _was_charged_today(step: StepFacts) -> bool:
    return (
        step.policy.is_day_based
        and step.last_charged_at is not None
        and local_day(step.last_charged_at, step.zone) == local_day(step.now, step.zone)
    )


def _deferral(step: StepFacts, allowed_at: datetime) -> datetime | None:
    """The first allowed day, if it comes before the next step. The last step cannot leave the window."""
    if step.following_at is None:
        return allowed_at if allowed_at <= step.planned_at + CLOCK_SLACK else None
    if not step.policy.is_day_based:
        return allowed_at if allowed_at < step.following_at else None
    day = local_day(allowed_at, step.zone)
    if day >= local_day(step.following_at, step.zone):
        return None
    return max(allowed_at, at_local(day, local_time(step.planned_at, step.zone), step.zone))
