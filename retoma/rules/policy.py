"""A recovery policy is plain data. Presets are only values: nothing branches on their names."""

from dataclasses import dataclass, replace
from datetime import time
from enum import auto
from typing import Literal

from retoma.rules.declines import DeclineOverrides, checked_overrides
from retoma.rules.refusal import invalid
from retoma.rules.states import LinkKind, Named

MAX_RETRIES = 8
MAX_WINDOW_DAYS = 60
AUTOMATIC_WINDOWS_DAYS = (7, 14, 21, 30, 60)
MAX_BACKOFF_WINDOW_DAYS = 30
MAX_REMINDERS = 8


@dataclass(frozen=True, slots=True)
class AutomaticSchedule:
    retries: int
    window_days: int
    kind: Literal["automatic"] = "automatic"


@dataclass(frozen=True, slots=True)
class CustomSchedule:
    gaps_in_days: tuple[int, ...]
    kind: Literal["custom"] = "custom"


@dataclass(frozen=True, slots=True)
class BackoffSchedule:
    window_days: int
    kind: Literal["backoff"] = "backoff"


@dataclass(frozen=True, slots=True)
class LearnedSchedule:
    retries: int
    window_days: int
    kind: Literal["learned"] = "learned"


Schedule = AutomaticSchedule | CustomSchedule | BackoffSchedule | LearnedSchedule


class FinalAction(Named):
    MARK_UNPAID = auto()
    KEEP_PAST_DUE = auto()
    CANCEL = auto()
    SKIP_CYCLE = auto()


class OnHardDecline(Named):
    WAIT = auto()
    END = auto()


class OnRenewal(Named):
    """What a renewal does while another invoice is in recovery."""

    QUEUE = auto()
    HOLD = auto()


class OnExpiry(Named):
    """What a recovery does when its subscription reaches its end date."""

    CONTINUE = auto()
    STOP = auto()


@dataclass(frozen=True, slots=True)
class Policy:
    retries_enabled: bool = True
    schedule: Schedule = AutomaticSchedule(retries=8, window_days=14)
    retry_at_local_time: time | None = None
    on_hard_decline: OnHardDecline = OnHardDecline.WAIT
    on_renewal: OnRenewal = OnRenewal.QUEUE
    on_expiry: OnExpiry = OnExpiry.CONTINUE
    decline_overrides: DeclineOverrides = DeclineOverrides()  # noqa: RUF009 (frozen)
    use_backup_card: bool = False
    final_action: FinalAction = FinalAction.MARK_UNPAID
    email_on_failure: bool = True
    email_on_card_expiring: bool = True
    email_reminders: bool = False
    reminder_days: tuple[int, ...] = (1, 3, 5, 7)
    link_destination: LinkKind = LinkKind.PORTAL

    @property
    def is_day_based(self) -> bool:
        return not isinstance(self.schedule, BackoffSchedule)

    @property
    def is_learned(self) -> bool:
        return self.retries_enabled and isinstance(self.schedule, LearnedSchedule)


class PolicyPreset(Named):
    CHARGEFY = auto()
    REBILL = auto()
    YUMEPAY = auto()
    DODO = auto()


DEFAULT_POLICY = Policy()
_ENDS_AND_HOLDS = Policy(
    on_hard_decline=OnHardDecline.END, on_renewal=OnRenewal.HOLD, email_on_failure=False, email_on_card_expiring=False
)
PRESETS = {
    PolicyPreset.CHARGEFY: DEFAULT_POLICY,
    PolicyPreset.REBILL: replace(
        _ENDS_AND_HOLDS,
        schedule=CustomSchedule((2, 2, 3, 3)),
        decline_overrides=DeclineOverrides(
            hard_codes=("bank_rejection", "deny_list", "do_not_honor", "generic_decline")
        ),
        on_expiry=OnExpiry.STOP,
    ),
    PolicyPreset.YUMEPAY: replace(
        _ENDS_AND_HOLDS,
        schedule=CustomSchedule((1, 3, 5)),
        retry_at_local_time=time(0),
        decline_overrides=DeclineOverrides(hard_network_codes=("14", "54", "57", "62", "63", "78", "93")),
        on_expiry=OnExpiry.STOP,
        final_action=FinalAction.SKIP_CYCLE,
    ),
    PolicyPreset.DODO: replace(
        _ENDS_AND_HOLDS,
        schedule=BackoffSchedule(13),
        decline_overrides=DeclineOverrides(hard_codes=("do_not_honor",)),
        email_reminders=True,
    ),
}


def checked_policy(policy: Policy) -> Policy:
    """Give the policy in canonical form, or refuse it, naming the field and its allowed range."""
    _check_schedule(policy.schedule)
    if (fixed_time := policy.retry_at_local_time) is not None:
        if fixed_time.tzinfo is not None:
            raise invalid("retry_at_local_time", "Give a local time with no offset, from 00:00:00 to 23:59:59.")
        if not policy.is_day_based:
            raise invalid("retry_at_local_time", "A backoff schedule counts hours, so its fixed time must be null.")
    reminder_days = tuple(sorted(set(policy.reminder_days)))
    if len(reminder_days) > MAX_REMINDERS or not all(1 <= day <= MAX_WINDOW_DAYS for day in reminder_days):
        raise invalid("reminder_days", f"Give at most {MAX_REMINDERS} reminder days, each from 1 to {MAX_WINDOW_DAYS}.")
    if policy.email_reminders and not reminder_days:
        raise invalid("reminder_days", f"Reminders are on, so give from 1 to {MAX_REMINDERS} reminder days.")
    return replace(policy, reminder_days=reminder_days, decline_overrides=checked_overrides(policy.decline_overrides))


def _check_schedule(schedule: Schedule) -> None:
    match schedule:
        case AutomaticSchedule(retries, _) | LearnedSchedule(retries, _) if not 1 <= retries <= MAX_RETRIES:
            raise invalid(f"schedule.{schedule.kind}.retries", f"Retries must be from 1 to {MAX_RETRIES}.")
        case AutomaticSchedule(_, days) | LearnedSchedule(_, days) if days not in AUTOMATIC_WINDOWS_DAYS:
            allowed = ", ".join(map(str, AUTOMATIC_WINDOWS_DAYS))
            raise invalid(f"schedule.{schedule.kind}.window_days", f"The window must be one of {allowed} days.")
        case CustomSchedule(gaps) if not 1 <= len(gaps) <= MAX_RETRIES:
            raise invalid("schedule.custom.gaps_in_days", f"Give from 1 to {MAX_RETRIES} gaps.")
        case CustomSchedule(gaps) if min(gaps) < 1 or sum(gaps) > MAX_WINDOW_DAYS:
            message = f"Each gap must be at least 1 day, and together they may span at most {MAX_WINDOW_DAYS}."
            raise invalid("schedule.custom.gaps_in_days", message)
        case BackoffSchedule(window_days) if not 1 <= window_days <= MAX_BACKOFF_WINDOW_DAYS:
            message = f"The window must be from 1 to {MAX_BACKOFF_WINDOW_DAYS} days."
            raise invalid("schedule.backoff.window_days", message)
