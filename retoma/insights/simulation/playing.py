"""Plays failures out under a policy, with the engine's own rules for schedules, declines, steps and card limits."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta

from retoma.insights.simulation.worlds import Failure, World
from retoma.rules.calendar import at_local, local_day
from retoma.rules.card_limits import LOOK_BACK, Attempt, next_allowed_at
from retoma.rules.declines import Block, RawDecline, read_decline
from retoma.rules.policy import OnHardDecline, Policy
from retoma.rules.schedule import plan_steps
from retoma.rules.steps import Action, StepFacts, decide_step
from retoma.rules.timing import Clues, Timing, own_days
from retoma.rules.timing_fit import Past

RENEWAL_TIME = time(9)

PolicyFor = Callable[[Failure], Policy]


@dataclass(frozen=True, slots=True)
class Played:
    past: Past  # all that the merchant sees
    retries: int
    paid_after_days: int | None


@dataclass(slots=True)
class Merchant:
    """Remembers, by subscriber, what a real one's records would."""

    world: World
    paid_on: dict[int, list[date]] = field(default_factory=lambda: defaultdict(list))
    attempts: dict[int, list[Attempt]] = field(default_factory=lambda: defaultdict(list))

    def fork(self) -> Merchant:
        attempts = defaultdict(list, {number: made.copy() for number, made in self.attempts.items()})
        return Merchant(self.world, deepcopy(self.paid_on), attempts)

    def play(self, failures: Iterable[Failure], policy_for: PolicyFor, timing: Timing | None = None) -> list[Played]:
        return [self._recover(failure, policy_for(failure), timing) for failure in failures]

    def _recover(self, failure: Failure, policy: Policy, timing: Timing | None) -> Played:
        zone, subscriber, code = self.world.zone, failure.subscriber, failure.decline_code
        failed_at, paid_on = at_local(failure.day, RENEWAL_TIME, zone), self.paid_on[subscriber.number]
        recent = [attempt for attempt in self.attempts[subscriber.number] if attempt.at > failed_at - LOOK_BACK]
        self.attempts[subscriber.number] = sorted([*recent, Attempt(failed_at, False, None)], key=lambda it: it.at)
        steps = plan_steps(policy, failed_at, zone, clues=Clues(timing, code, paid_on) if timing else None)
        is_blocked = read_decline(RawDecline(code), subscriber.brand, policy.decline_overrides).block is not Block.NONE
        if is_blocked and policy.on_hard_decline is OnHardDecline.END:
            steps = ()
        days, was_approved = ([], False) if is_blocked else self._retry(failure, policy, failed_at, steps)
        past = Past(code, failure.day, own_days(paid_on, failure.day), tuple(sorted(set(days) - {0})), was_approved)
        paid_after = days[-1] if was_approved else failure.pays_unprompted_on
        if paid_after is None or not steps or failure.day + timedelta(paid_after) > local_day(steps[-1], zone):
            return Played(past, len(days), None)
        paid_on.append(failure.day + timedelta(paid_after))
        return Played(past, len(days), paid_after)

    def _retry(
        self, failure: Failure, policy: Policy, failed_at: datetime, steps: Sequence[datetime]
    ) -> tuple[list[int], bool]:
        """The days on which the card was charged, and whether the last charge was approved."""
        attempts, days, charged_at = self.attempts[failure.subscriber.number], [0], failed_at
        for planned_at, following_at in zip(steps, (*steps[1:], None), strict=False):
            if (at := self._charge_time(failure, policy, planned_at, following_at, charged_at)) is None:
                continue
            day = (local_day(at, self.world.zone) - failure.day).days
            if failure.pays_unprompted_on is not None and failure.pays_unprompted_on < day:
                break
            is_approved = day in failure.approving_days and day - days[-1] > self.world.rest_days
            attempts.append(Attempt(charged_at := at, is_approved, None))
            days.append(day)
            if is_approved:
                return days[1:], True
        return days[1:], False

    def _charge_time(
        self, failure: Failure, policy: Policy, planned_at: datetime, following_at: datetime | None, last: datetime
    ) -> datetime | None:
        zone, subscriber, now = self.world.zone, failure.subscriber, planned_at
        while True:
            allowed_at = next_allowed_at(subscriber.brand, self.attempts[subscriber.number], now, zone)
            facts = StepFacts(policy, zone, now, planned_at, now, following_at, last, allowed_at, False, None, None)
            decision = decide_step(facts)
            if decision.action is not Action.DEFER or decision.until is None:
                return now if decision.action is Action.CHARGE else None
            now = decision.until
