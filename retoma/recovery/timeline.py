"""A recovery explains itself: every past and planned step, with its reason."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from retoma.accounts.policies import policy_of, policy_versions
from retoma.rules.policy import FinalAction, Policy
from retoma.rules.schedule import plan_reminders
from retoma.rules.states import ChargeOrigin, ChargeStatus, PaymentPath, Reason, RecoveryStatus, TimelineKind
from retoma.rules.timing import Why
from retoma.store import rows
from retoma.store.ids import age_key
from retoma.store.models import Charge, Notification, Organization, Recovery, TimelineNote

Kind = TimelineKind

_REASONS = {
    Reason.WAITING_FOR_CARD: "there is no usable card",
    Reason.CHARGE_PENDING: "an earlier charge was still pending",
    Reason.ALREADY_CHARGED_TODAY: "the invoice had already been charged that day",
    Reason.CARD_LIMIT: "the card's network allowed no attempt yet",
    Reason.TOO_LATE: "Retoma was not running in time",
    Reason.CHARGING_PAUSED: "charging was paused",
    Reason.WINDOW_ENDED: "the window ended",
    Reason.HARD_DECLINE: "there was no usable card, and the policy ends on a hard decline",
    Reason.RETRIES_OFF: "the policy has no retries",
    Reason.MERCHANT_DECISION: "the merchant decided so",
    Reason.SUBSCRIPTION_CANCELED: "the subscription was cancelled",
    Reason.SUBSCRIPTION_EXPIRED: "the subscription reached its end date",
    Reason.INVOICE_VOIDED: "the invoice was voided",
    Reason.OTHER_SYSTEM: "it was left to the other billing system",
}
_WHY = {
    Why.SPREAD: "it leaves no long gap between retries",
    Why.SOON_AFTER_DECLINE: "such declines often clear soon",
    Why.AFTER_A_WEEK: "such declines often clear after the first week",
    Why.FIFTH_BUSINESS_DAY: "it is on or just after the fifth business day, a payday",
    Why.TWENTIETH: "it is on or just after the payday of the 20th",
    Why.FIFTEENTH: "it is on or just after the payday of the 15th",
    Why.MONTH_END: "it is on or just after the payday at month end",
    Why.PAID_BEFORE: "this customer has paid at this time of the month before",
    Why.WEEKDAY: "approvals rise at this time of the week",
    Why.DAY_OF_MONTH: "approvals rise at this time of the month",
    Why.WINDOW_END: "it is the window's last day",
    Why.LITTLE_HISTORY: "there is too little history of such declines, so it is the automatic schedule's",
    Why.NO_GAIN: "history shows no better day, so it is the automatic schedule's",
}
_PATHS = {
    PaymentPath.RENEWAL: "at renewal",
    PaymentPath.RETRY: "by a retry",
    PaymentPath.MERCHANT: "by the merchant",
    PaymentPath.PORTAL: "through the portal",
    PaymentPath.HOSTED_INVOICE: "through the hosted invoice page",
    PaymentPath.PIX: "by Pix",
    PaymentPath.ELSEWHERE: "elsewhere",
}
_HEADLINES = {
    Kind.SKIPPED: "Skipped",
    Kind.DEFERRED: "Deferred",
    Kind.MISSED: "Missed",
    Kind.DROPPED: "Dropped without counting",
    Kind.REMINDER_SKIPPED: "A reminder was not sent",
    Kind.AWAITING_MERCHANT: "Waiting for the merchant to decide",
    Kind.EXHAUSTED: "Ended unpaid",
    Kind.STOPPED: "Stopped",
    Kind.OVERPAID_BY_PIX: "A Pix was paid when nothing was owed any more, and is an overpayment to refund",
    Kind.PLANNED_RETRY: "A retry is planned",
    Kind.PLANNED_REMINDER: "A reminder is planned",
    Kind.PLANNED_FINAL_ACTION: "The window ends",
}


@dataclass(frozen=True, slots=True)
class Entry:
    kind: TimelineKind
    at: datetime
    policy_version: int
    reason: Reason | None = None
    step: int | None = None  # of the schedule, from 1
    until: datetime | None = None  # where a deferred step moved to
    decline_code: str | None = None
    paid_via: PaymentPath | None = None
    final_action: FinalAction | None = None
    charge: Charge | None = None
    notification: Notification | None = None
    segment_name: str | None = None  # the segment and the experiment's arm that chose the policy
    arm_name: str | None = None
    why_this_day: Why | None = None  # for a step of a learned schedule

    @property
    def is_planned(self) -> bool:
        return self.kind in (Kind.PLANNED_RETRY, Kind.PLANNED_REMINDER, Kind.PLANNED_FINAL_ACTION)

    @property
    def explanation(self) -> str:
        remarks = (
            self.segment_name and f"It matched the segment “{self.segment_name}”.",
            self.arm_name and f"The customer is in the experiment's arm “{self.arm_name}”.",
            self.why_this_day and f"Why this day: {_WHY[self.why_this_day]}.",
        )
        return " ".join(filter(None, (self._summary, *remarks)))

    @property
    def _summary(self) -> str:
        if charge := self.charge:
            is_backup = charge.origin is ChargeOrigin.RETRY and charge.step is None
            how = "to a backup card" if is_backup else _PATHS[PaymentPath(charge.origin)]
            outcomes = {ChargeStatus.SUCCEEDED: "approved", ChargeStatus.PENDING: "the outcome is not known yet"}
            return f"Charged {how}: {outcomes.get(charge.status, f'declined ({charge.decline_code})')}."
        if notification := self.notification:
            return f"E-mail ({notification.kind.lower().replace('_', ' ')}): {notification.state.lower()}."
        if self.kind is Kind.STARTED:
            return f"Opened after {self.decline_code}, under policy version {self.policy_version}."
        if self.paid_via:
            return f"Paid {_PATHS[self.paid_via]}."
        if self.kind is Kind.PLANNED_RETRY and self.reason is Reason.WAITING_FOR_CARD:
            return "A retry is planned, and will be skipped unless there is a usable card by then."
        why = f": {_REASONS[self.reason]}" if self.reason else ""
        return f"{_HEADLINES[self.kind]}{why}.{f' Final action: {self.final_action}.' if self.final_action else ''}"


async def timelines(organization: Organization, recoveries: Sequence[Recovery]) -> list[list[Entry]]:
    """One for each recovery, oldest entry first."""
    invoice_ids = [recovery.invoice_id for recovery in recoveries]
    past: dict[str | None, list[Charge | Notification | TimelineNote]] = defaultdict(list)
    for charge in await rows.select(Charge, "invoice_id IN ?", invoice_ids):
        past[charge.invoice_id].append(charge)
    for notification in await rows.select(Notification, "customer_id IN ?", {item.customer_id for item in recoveries}):
        past[notification.invoice_id].append(notification)
    for note in await rows.select(TimelineNote, "recovery_id IN ?", [recovery.id for recovery in recoveries]):
        past[note.recovery_id].append(note)
    numbers = {organization.policy_version, *(recovery.policy_version for recovery in recoveries)}
    policies = {number: policy_of(row) for number, row in (await policy_versions(organization.id, numbers)).items()}
    result = []
    for recovery in recoveries:
        policy = policies[recovery.policy_version]
        records: list[Recovery | Charge | Notification | TimelineNote]
        records = [recovery, *past[recovery.invoice_id], *past[recovery.id]]
        records.sort(key=lambda record: (record.created_at, age_key(record.id)))
        planned = sorted(_planned(recovery, policy, organization.zone), key=lambda entry: entry.at)
        entries = [*(_entry(recovery, policy, record) for record in records), *planned]
        result.append([_with_choices(recovery, entry) for entry in entries])
    return result


def _with_choices(recovery: Recovery, entry: Entry) -> Entry:
    if entry.kind is Kind.STARTED:
        return replace(entry, segment_name=recovery.segment_name, arm_name=recovery.arm_name)
    if entry.step is not None and entry.step <= len(reasons := recovery.step_reasons or ()):
        return replace(entry, why_this_day=Why(reasons[entry.step - 1]))
    return entry


def _entry(recovery: Recovery, policy: Policy, record: Recovery | Charge | Notification | TimelineNote) -> Entry:
    at, version = record.created_at, recovery.policy_version
    if isinstance(record, Recovery):
        return Entry(Kind.STARTED, at, version, decline_code=record.decline_code)
    if isinstance(record, Charge):
        return Entry(Kind.CHARGED, at, version, step=record.step, decline_code=record.decline_code, charge=record)
    if isinstance(record, Notification):
        return Entry(Kind.EMAILED, at, version, notification=record)
    paid_via = recovery.recovered_via if record.kind is Kind.RECOVERED else None
    final_action = policy.final_action if record.kind is Kind.EXHAUSTED else None
    return Entry(
        record.kind, at, version, record.reason, record.step, record.until, paid_via=paid_via, final_action=final_action
    )


def _planned(recovery: Recovery, policy: Policy, zone: ZoneInfo) -> Iterator[Entry]:
    version = recovery.policy_version
    if recovery.status.is_active and not recovery.awaits_merchant:
        reason = Reason.WAITING_FOR_CARD if recovery.status is RecoveryStatus.WAITING_FOR_CARD else None
        for index in range(recovery.steps_done, 0 if recovery.ending_since else len(recovery.steps)):
            if at := (recovery.next_step_at if index == recovery.steps_done else recovery.step_at(index)):
                yield Entry(Kind.PLANNED_RETRY, at, version, reason, index + 1)
        ends_at = recovery.ending_since or recovery.ends_at
        yield Entry(Kind.PLANNED_FINAL_ACTION, ends_at, version, final_action=policy.final_action)
    if recovery.next_reminder_at is not None:
        for at in plan_reminders(policy, recovery.created_at, zone):
            if at >= recovery.next_reminder_at:
                yield Entry(Kind.PLANNED_REMINDER, at, version)
