"""The e-mail outbox. A message leaves the queue only once a server has taken it, so delivery is at least once."""

import asyncio
import logging
from collections import defaultdict
from contextlib import AsyncExitStack
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple

from retoma.accounts.wordings import Wordings, wordings_of
from retoma.outbox.letters import Matter, compose, has_unread_pix, load_matters, reason_to_drop
from retoma.outbox.personal_data import erased_among, forget_mail
from retoma.outbox.smtp import Connection, MessageRefused, ServerTrouble, Unconfirmed, build_message, connection_to
from retoma.rules.letter import RenderedLetter
from retoma.rules.states import DeliveryState, NotificationKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.ids import made_at
from retoma.store.lookup import load_organization
from retoma.store.models import Customer, InboxMessage, Notification, Organization
from retoma.store.models.accounts import AWAITS_FIRST_READING
from retoma.store.transactions import atomic, uninterrupted

BATCH_SIZE = 100
CONNECTIONS = 4  # each message takes four round trips
# A crash repeats what is unrecorded. A commit for each e-mail would cost a third of the rate, so close ones share one.
MAX_UNRECORDED = 12
RECORD_AFTER = timedelta(milliseconds=50)
LEASE = timedelta(minutes=2)
BATCH_TIME = timedelta(seconds=5)  # what was checked longer ago than this is checked again before it is sent
HOLD = timedelta(seconds=5)
LONGEST_BACKOFF = timedelta(minutes=5)
OLDEST_STRIPE_READING = timedelta(seconds=30)
AWAITING_STRIPE_READ = "Waiting for the invoice to be read at Stripe."  # the `stripe_mail` job selects by this
TIME_TO_MEND = timedelta(days=3)  # a permanent refusal that the operator can mend is tried for this long

_SENT_COLUMNS = ("state", "detail", "send_at", "attempts", "sent_at", "recipient", "subject")
_IS_ASKED_FOR = "kind = 'NEW_LINK'"  # and so it does not wait for the end of a restore's pause

logger = logging.getLogger(__name__)


def new_notification(
    customer: Customer, kind: NotificationKind, now: datetime, real_now: datetime, **about: str | None
) -> Notification:
    return Notification.new(
        organization_id=customer.organization_id,
        customer_id=customer.id,
        kind=kind,
        recipient=customer.email,
        state=DeliveryState.QUEUED,
        send_at=real_now,
        created_at=now,
        **about,
    )


def missing_mail_settings(services: Services, *, sandbox: bool) -> list[str]:
    mail = services.mail
    if sandbox and not mail.sandbox_uses_smtp:
        return []
    needed = {"RETOMA_SMTP_URL": mail.smtp, "RETOMA_MAIL_FROM": mail.sender}
    return [
        name for name, value in (needed | {"RETOMA_PUBLIC_URL": sandbox or services.public_url}).items() if not value
    ]


def mail_problem(services: Services, organization: Organization) -> str | None:
    if organization.restored_from is not None:
        return "A backup has been restored. E-mail is waiting until the gateway has said what was paid since."
    missing = missing_mail_settings(services, sandbox=organization.is_sandbox)
    return f"E-mail is waiting until the operator sets {' and '.join(missing)}." if missing else None


async def organizations_with_mail(services: Services) -> list[str]:
    due = f"""
        SELECT id, is_sandbox FROM organization WHERE NOT ({AWAITS_FIRST_READING}) AND EXISTS (
            SELECT 1 FROM notification WHERE organization_id = organization.id AND send_at <= ?
            AND (restored_from IS NULL OR {_IS_ASKED_FOR}))"""
    found = await rows.query(due, services.real_now())
    return [row[0] for row in found if not missing_mail_settings(services, sandbox=bool(row[1]))]


async def send_mail(
    services: Services, organization_id: str, *, until: datetime | None = None, recheck_held: bool = False
) -> bool:
    """Send what is due, stopping at `until` (real time). True if there may be more."""
    organization = await load_organization(organization_id)
    if organization.awaits_first_reading or missing_mail_settings(services, sandbox=organization.is_sandbox):
        return False
    if recheck_held:
        release = "UPDATE notification SET send_at = ? WHERE organization_id = ? AND send_at IS NOT NULL AND is_held"
        await rows.execute(release, services.real_now(), organization_id)
    async with AsyncExitStack() as stack:
        smtp = services.mail.smtp if services.mail.sandbox_uses_smtp or not organization.is_sandbox else None
        connections = [await stack.enter_async_context(connection_to(smtp)) for _ in range(CONNECTIONS)] if smtp else []
        for batches_done in count():
            is_paused = bool(organization.restored_from) or await services.is_blocked_by_restore_guard(organization)
            limit = services.batch_size(BATCH_SIZE)
            notifications = await _lease(organization, services.real_now(), limit, only_requested=is_paused)
            if not notifications:
                break
            organization = await load_organization(organization_id)  # a test clock may have moved since the last batch
            if not await _Delivery(services, organization, connections).send(notifications):
                break
            # The first batch may have spent all its time on connecting.
            if batches_done and until is not None and services.real_now() >= until:
                return True
    return False


async def is_sending_mail(services: Services, organization_id: str) -> bool:
    """Whether anyone is making an e-mail's first attempt. A lease that a dead process left soon stops counting."""
    leased = "organization_id = ? AND send_at > ? AND attempts = 0 AND NOT is_held"
    just_leased = services.real_now() + LEASE - 2 * BATCH_TIME
    return bool(await rows.query(f"SELECT 1 FROM notification WHERE {leased} LIMIT 1", organization_id, just_leased))


@atomic
async def _lease(
    organization: Organization, real_now: datetime, limit: int, *, only_requested: bool
) -> list[Notification]:
    only = f" AND {_IS_ASKED_FOR}" if only_requested else ""
    due = f"organization_id = ? AND send_at <= ?{only} ORDER BY send_at, id LIMIT ?"
    notifications = await rows.select_unlocked(Notification, due, organization.id, real_now, limit)
    for notification in notifications:
        notification.send_at, notification.is_held = real_now + LEASE, False
    await rows.update(notifications, ("send_at", "is_held"))
    return sorted(notifications, key=lambda notification: notification.id)


def _hold(matter: Matter, real_now: datetime) -> tuple[timedelta, str] | None:
    """While its invoice may have been paid: how long it waits before the next look, and why."""
    if matter.notification.kind is NotificationKind.NEW_LINK:
        return None
    if matter.is_being_charged:
        return HOLD, "Waiting for the outcome of a charge."
    if has_unread_pix(matter, real_now):
        return HOLD, "Waiting for the gateway to say whether a Pix code was paid."
    if matter.customer.held_since is not None:
        return LONGEST_BACKOFF, "Waiting for a payment that was found after a restore."
    if matter.stripe_read_at is not None and real_now - matter.stripe_read_at > OLDEST_STRIPE_READING:
        return LONGEST_BACKOFF, AWAITING_STRIPE_READ
    return None


class _Sent(NamedTuple):
    notification: Notification
    inbox_copy: InboxMessage | None


class _Delivery:
    """One leased batch on its way out."""

    def __init__(self, services: Services, organization: Organization, connections: list[Connection]) -> None:
        """A connection that the server will not serve is taken off the list: it may allow only a few."""
        self.services = services
        self.organization = organization
        self.connections = connections
        self.changes = Changes()
        self.started = self.recorded_at = services.real_now()
        self.unrecorded: list[_Sent] = []
        self.recording = asyncio.Lock()
        self.trouble: str | None = None  # once no connection is left

    @uninterrupted
    async def send(self, notifications: list[Notification]) -> bool:
        """False if the mail server is in trouble."""
        wordings = await wordings_of(self.organization.id)
        by_customer = defaultdict(list)
        for matter in await load_matters(self.changes.watch(notifications)):
            by_customer[matter.customer.id].append(matter)
        waiting = iter(by_customer.values())  # one person's e-mails leave in order, on one connection

        async def work(connection: Connection | None) -> None:
            for theirs in waiting:
                for matter in theirs:
                    await self._handle(matter, wordings, connection)
                    if connection:  # a sandbox's inbox is written with the record, so it never has a repeat
                        await self._record_so_far()
                if connection and connection not in self.connections and self.connections:
                    return

        workers = [work(connection) for connection in self.connections] or [work(None)]
        errors = await asyncio.gather(*workers, return_exceptions=True)  # none may go on sending after the last record
        await self._record(self.unrecorded, notifications, self.changes)
        for error in filter(None, errors):
            raise error
        if self.trouble:
            logger.warning("The e-mail of organization %s waits. %s", self.organization.id, self.trouble)
        return self.trouble is None

    async def _handle(self, matter: Matter, wordings: Wordings, connection: Connection | None) -> None:
        services, notification = self.services, matter.notification
        if reason := reason_to_drop(matter):
            _finish(notification, DeliveryState.DROPPED, reason)
        elif hold := _hold(matter, services.real_now()):
            wait, notification.detail = hold
            notification.send_at, notification.is_held = services.real_now() + wait, True
        elif self.trouble:
            self._postpone(notification, self.trouble)
        elif connection and connection not in self.connections:
            self._postpone(notification, "Waiting behind an earlier e-mail to this customer.")
        else:
            try:
                await self._send(matter, wordings, connection)
            except MessageRefused as refusal:
                is_in_time = services.real_now() < made_at(notification.id) + TIME_TO_MEND
                is_final = refusal.is_permanent and not (refusal.may_be_mended and is_in_time)
                self._fail_or_postpone(notification, str(refusal), is_final)
            except Unconfirmed as doubt:
                self._fail_or_postpone(notification, str(doubt), notification.detail == str(doubt))
            except ServerTrouble as trouble:
                self.connections[:] = [other for other in self.connections if other is not connection]
                self.trouble = None if self.connections else str(trouble)
                self._postpone(notification, str(trouble))
            except Exception:
                logger.exception("Could not send notification %s", notification.id)
                self._postpone(notification, "Retoma could not build this e-mail. The operator's log says why.")

    async def _record_so_far(self) -> None:
        async with self.recording:
            now = self.services.real_now()
            if len(self.unrecorded) >= (1 if now - self.recorded_at >= RECORD_AFTER else MAX_UNRECORDED):
                sent, self.recorded_at = self.unrecorded.copy(), now
                await self._record(sent, [each.notification for each in sent], Changes())
                del self.unrecorded[: len(sent)]

    @atomic
    async def _record(self, sent: list[_Sent], handled: list[Notification], changes: Changes) -> None:
        erased = await erased_among(handled)
        await rows.update([each.notification for each in sent], _SENT_COLUMNS)
        await rows.insert([each.inbox_copy for each in sent if each.inbox_copy])
        await changes.flush()
        await forget_mail(erased, handled)

    async def _send(self, matter: Matter, wordings: Wordings, connection: Connection | None) -> None:
        notification, organization, services = matter.notification, self.organization, self.services
        if connection:
            await connection.open()
        if services.real_now() - self.started > BATCH_TIME:
            notification.send_at = self.started
            return
        letter = services.render(compose(services, organization, wordings, matter))
        notification.recipient, notification.subject = matter.customer.email, letter.subject
        if connection and (sender := services.mail.sender):
            recipient, branding = notification.recipient, organization.branding
            message = build_message(letter, branding, sender, recipient, notification.id, services.real_now())
            await connection.send(message)
        _finish(notification, DeliveryState.SENT, None)
        notification.attempts += 1
        notification.sent_at = services.now(organization)
        inbox_copy = _inbox_copy(notification, letter) if organization.is_sandbox else None
        self.changes.unwatch(notification)
        self.unrecorded.append(_Sent(notification, inbox_copy))

    def _fail_or_postpone(self, notification: Notification, why: str, is_final: bool) -> None:
        if is_final:
            _finish(notification, DeliveryState.FAILED, why)
        else:
            self._postpone(notification, why)

    def _postpone(self, notification: Notification, why: str) -> None:
        notification.attempts += 1
        notification.detail = why
        backoff = min(timedelta(seconds=2 ** min(notification.attempts, 10)), LONGEST_BACKOFF)
        notification.send_at = self.services.real_now() + backoff


def _finish(notification: Notification, state: DeliveryState, detail: str | None) -> None:
    notification.state, notification.detail, notification.send_at = state, detail, None


def _inbox_copy(notification: Notification, letter: RenderedLetter) -> InboxMessage:
    return InboxMessage.new(
        organization_id=notification.organization_id,
        notification_id=notification.id,
        customer_id=notification.customer_id,
        recipient=notification.recipient,
        subject=letter.subject,
        text=letter.text,
        html=letter.html,
        created_at=notification.sent_at,
    )
