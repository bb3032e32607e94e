"""The merchant's gateways, each as unreliable as it may be. One ledger has what both of them took."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from math import inf

from retoma.gateways.abilities import PixOffer, Unpaid
from retoma.gateways.attempts import AttemptPage, GatewayAttempt
from retoma.gateways.history import Payment, PaymentPage
from retoma.gateways.protocol import Approved, Fault, Hint, Unknown
from retoma.gateways.registry import PAGARME, STRIPE, Line
from retoma.rules.refusal import ErrorCode, Refusal, invalid
from retoma.rules.states import FaultKind
from tests.faults.gateway import BareGateway, entry_for, reference_of, reply_for, saved_card
from tests.faults.ledger import APPROVED, HARD_DECLINE, Attempt, Entry, Ledger
from tests.faults.simulation.faults import HOUR, MINUTE, Faults
from tests.faults.simulation.mix import Mix
from tests.faults.simulation.outside import MAX_CLOCK_ERROR, unix_time

PIX_LIFETIME = 30 * MINUTE
PAGE_SIZE = 3
TIMED_OUT = Unknown("No answer in time.")


class Gateways:
    """It stands in for Retoma's registry of them."""

    organization_id: str

    def __init__(self, faults: Faults, send_webhook: Callable[[str, Hint, float], None], mix: Mix) -> None:
        self.faults, self.random, self.ledger = faults, faults.random, Ledger()
        self.send_webhook = send_webhook
        self.approval_rate, self.hard_rate = self.random.choice(mix.banks)
        self.connected = {PAGARME: WithPix(self, PAGARME, latest_arrival=5 * MINUTE)}
        if self.random.random() < mix.stripe:
            self.connected[STRIPE] = Gateway(self, STRIPE, latest_arrival=20 * MINUTE)
        self._late_charge: asyncio.Future | None = None

    def line(self, organization, name=None) -> Line:
        return Line(self.connected[name or organization.gateway], None)

    def banks_answer(self) -> str:
        decline = HARD_DECLINE if self.random.random() < self.hard_rate else "insufficient_funds"
        return APPROVED if self.random.random() < self.approval_rate else decline

    def processing_time(self) -> float:
        return self.random.choice((20, HOUR, 30 * HOUR)) if self.faults.strikes("slow approval") else 0

    async def delay_a_charge(self, within: float) -> None:
        """Returns once the next charge has been taken. It will show late."""
        self._late_charge = asyncio.get_running_loop().create_future()
        await asyncio.wait([self._late_charge], timeout=within)
        self._late_charge = None

    def lateness(self, at_most: float) -> float:
        if self._late_charge and not self._late_charge.done():
            self._late_charge.set_result(None)
            return at_most
        return self.random.uniform(1, at_most) if self.faults.strikes("late request") else 0


class Gateway(BareGateway):
    timeout = timedelta(seconds=0.5)

    def __init__(self, gateways: Gateways, name: str, latest_arrival: float) -> None:
        self.gateways, self.faults, self.random = gateways, gateways.faults, gateways.random
        self.name, self.latest_arrival, self.own = name, latest_arrival, Ledger()
        # The promise that Retoma relies on: it covers the latest arrival, and two clocks wrong in opposite ways.
        self.not_found_margin = timedelta(seconds=latest_arrival + 2.5 * MAX_CLOCK_ERROR)
        self.charges_per_second = self.random.choice((None, None, 1))

    def token_of(self, card: str) -> str:
        """Its reference to a card, which the other gateway does not know."""
        return card if "@" in card else f"{card}@{self.name}"

    def holds(self, token: str) -> bool:
        return token.endswith(f"@{self.name}")

    async def read_card(self, token, customer_id, customer_reference):
        if not self.holds(token := self.token_of(token)):
            raise invalid("token", "There is no such card.")
        return saved_card(token)

    async def charge(self, order):
        return await self.send(order, self.take)

    async def send(self, order, take):
        assert self.holds(order.card_token), f"{order.charge_id} went to a gateway that does not have its card"
        self.faults.may_crash("before sending", 3)
        reply = take(order)
        await asyncio.sleep(self.timeout.total_seconds() * (1 if reply is TIMED_OUT else self.random.random() / 2))
        await self.faults.cross("after sending", 3)
        return reply

    def turn_away(self) -> Fault | Unknown | None:
        if self.faults.strikes("gateway fault"):
            kinds = FaultKind.UNREACHABLE, FaultKind.RATE_LIMITED, FaultKind.REJECTED
            return Fault(self.random.choice(kinds), "Down.")
        return TIMED_OUT if self.faults.strikes("lost request") else None

    def take(self, order):
        if refusal := self.turn_away():
            return refusal
        gateways, made_at = self.gateways, unix_time()
        visible_at = made_at + gateways.lateness(self.latest_arrival)
        known_at = visible_at + gateways.processing_time()
        entry = entry_for(order, gateways.banks_answer(), made_at, visible_at, known_at)
        for ledger in (self.own, gateways.ledger):
            ledger.record(entry)
        self.faults.note(f"the gateway takes {order.charge_id} of {order.invoice_id} at {self.name}: {entry.outcome}")
        gateways.send_webhook(self.name, Hint(charge_id=order.charge_id), known_at - made_at)
        return TIMED_OUT if visible_at > made_at or self.faults.strikes("lost reply") else reply_for(entry, made_at)

    async def look_up(self, order):
        await self.faults.cross("before a look-up")
        return await self.answer(reply_for(self.own.find(order.charge_id, unix_time()), unix_time()))

    async def list_payments(self, organization_id, since, cursor):
        await self.faults.cross("before a look-up")
        attempts, next_cursor = self._get_page(since, cursor)
        listed = [_listed(attempt) for attempt in attempts if _may_be_paid(attempt)]
        if (page := await self.answer(PaymentPage(listed, next_cursor))) is TIMED_OUT:
            raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, TIMED_OUT.detail)
        return page

    async def list_attempts(self, since, cursor):
        await self.faults.cross("before a look-up")
        attempts, next_cursor = self._get_page(since, cursor)
        oldest_at = datetime.fromtimestamp(attempts[-1].made_at, UTC) if attempts else None
        return await self._answer_or_fault(AttemptPage(list(map(self._describe, attempts)), next_cursor, oldest_at))

    async def find_attempt(self, attempt_id, reference):
        await self.faults.cross("before a look-up")
        attempt = self.own.find(attempt_id, unix_time()) or self.own.pix_codes.get(attempt_id)
        return await self._answer_or_fault(attempt and self._describe(attempt))

    def _get_page(self, since: datetime, cursor: str | None) -> tuple[list[Attempt], str | None]:
        """Newest first."""
        attempts = [
            attempt
            for attempt in self.own.attempts
            if since.timestamp() <= attempt.made_at < float(cursor or "inf") and attempt.visible_at <= unix_time()
        ]
        attempts.sort(key=lambda attempt: -attempt.made_at)
        last = attempts[PAGE_SIZE - 1].made_at if len(attempts) > PAGE_SIZE else 0
        return [attempt for attempt in attempts if attempt.made_at >= last], repr(last) if last else None

    def _describe(self, attempt: Attempt) -> GatewayAttempt:
        has_failed = not _may_be_paid(attempt)
        return GatewayAttempt(attempt.id, reference_of(attempt.id), self.gateways.organization_id, has_failed)

    async def _answer_or_fault(self, reply):
        reply = await self.answer(reply)
        return Fault(FaultKind.UNREACHABLE, TIMED_OUT.detail) if reply is TIMED_OUT else reply

    def read_webhook(self, body, headers):
        return Hint(**headers)

    async def answer(self, reply):
        """By the time that it is read, the answer may be stale."""
        await self.faults.cross("after a look-up")
        return TIMED_OUT if self.faults.strikes("failed look-up") else reply


class WithPix(Gateway):
    offers_pix = True

    async def create_pix(self, order, payer, lifetime):
        await self.faults.cross("before making a Pix code")
        code = Attempt(order.pix_id, order.invoice_id, order.debt, order.amount, unix_time(), unix_time(), None)
        self.own.pix_codes[code.id] = self.gateways.ledger.pix_codes[code.id] = code
        if self.faults.strikes("lost reply"):
            raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, TIMED_OUT.detail)
        return PixOffer(reference_of(order.pix_id), order.pix_id)

    async def read_pix(self, order):
        await self.faults.cross("before a look-up")
        code = self.own.pix_codes.get(order.pix_id)
        return await self.answer(Approved(reference_of(code.id)) if code and code.paid_at else Unpaid())

    def pay_pix(self, pix_id: str) -> None:
        code = self.own.pix_codes[pix_id]
        if code.paid_at is None and _may_be_paid(code):
            self.faults.note(f"the bank pays {pix_id} of {code.invoice_id}")
            code.paid_at = unix_time()
            self.gateways.send_webhook(self.name, Hint(pix_id=pix_id), 0)


def _may_be_paid(attempt: Attempt) -> bool:
    open_until = attempt.known_at if isinstance(attempt, Entry) else attempt.made_at + PIX_LIFETIME
    return attempt.paid_at is not None or unix_time() < open_until


def _listed(attempt: Attempt) -> Payment:
    made_at, is_paid = datetime.fromtimestamp(attempt.made_at, UTC), (attempt.paid_at or inf) <= unix_time()
    about = attempt.id, attempt.invoice_id, attempt.debt, attempt.amount
    return Payment(reference_of(attempt.id), *about, made_at, is_paid)
