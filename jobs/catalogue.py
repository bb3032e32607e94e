"""Every kind of background job. A new kind is one entry in `JOBS`."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from retoma.insights.learning import organizations_to_fit, refit
from retoma.outbox.mail import organizations_with_mail, send_mail
from retoma.outbox.webhooks.courier import deliver_webhooks
from retoma.outbox.webhooks.fan_out import endpoints_with_work
from retoma.recovery.external.mail_checks import list_organizations_awaiting_reads, read_invoices_for_mail
from retoma.recovery.external.sources import organizations_waking, wake_subscriptions
from retoma.recovery.external.stripe_sync import organizations_to_poll, poll
from retoma.recovery.external.stripe_writes import organizations_with_writes, write_to_stripe
from retoma.recovery.pipeline import organizations_with_work, sweep
from retoma.recovery.reconciler import organizations_to_reconcile, reconcile
from retoma.services import Services
from retoma.store.lookup import load_organization
from retoma.upkeep import retention
from retoma.upkeep.checkpoints import list_organizations_to_verify
from retoma.upkeep.late_payments import look_again, organizations_to_look_at
from retoma.upkeep.restore_check import check_restore, organizations_to_check

TICK = timedelta(seconds=1)
TIDY_EVERY = timedelta(minutes=2)


@dataclass(frozen=True, slots=True)
class Job:
    """`run` must be safe to repeat, and to run in several processes at once: the database is the only truth."""

    name: str
    # The organizations that have such work now. It is asked all the time, so it must be cheap.
    find: Callable[[Services], Awaitable[Iterable[str]]]
    # Works for one organization, starting nothing after the given real time. True if there may be more.
    run: Callable[[Services, str, datetime], Awaitable[bool | None]]
    every: timedelta = TICK  # a job with a longer period is not hurried by `services.wake`
    overlaps: bool = False  # a run may start while the same organization's last one is still waiting for replies


async def _advance_checkpoint(services: Services, organization_id: str, until: datetime) -> None:
    await services.restore_guard.advance_checkpoint(services, organization_id)


async def _write_to_stripe_if_verified(services: Services, organization_id: str, until: datetime) -> bool:
    """A queued final action may be for an invoice whose payment at another gateway a restore has lost."""
    is_blocked = await services.is_blocked_by_restore_guard(await load_organization(organization_id))
    return not is_blocked and await write_to_stripe(services, organization_id, until)


JOBS: tuple[Job, ...] = (
    Job("due_work", organizations_with_work, lambda services, org, end: sweep(services, org, until=end), overlaps=True),
    Job("reconcile", organizations_to_reconcile, lambda services, org, end: reconcile(services, org)),
    Job("mail", organizations_with_mail, lambda services, org, end: send_mail(services, org, until=end)),
    Job("leave_shadow", organizations_waking, wake_subscriptions, every=timedelta(seconds=10)),
    Job("stripe_poll", organizations_to_poll, poll),
    Job("stripe_mail", list_organizations_awaiting_reads, read_invoices_for_mail),
    Job("stripe_writes", organizations_with_writes, _write_to_stripe_if_verified),
    Job("fit", organizations_to_fit, lambda services, org, end: refit(services, org), every=timedelta(seconds=10)),
    Job("restore_detection", list_organizations_to_verify, _advance_checkpoint, every=timedelta(seconds=10)),
    Job("restore_check", organizations_to_check, check_restore, every=timedelta(seconds=2)),
    Job("late_payments", organizations_to_look_at, lambda services, org, end: look_again(services, org), TIDY_EVERY),
    Job("old_events", retention.organizations_with_old_events, retention.remove_old_events, every=TIDY_EVERY),
    Job("old_rows", retention.tables_with_old_rows, retention.remove_old_rows, every=TIDY_EVERY),  # by table
    Job("webhooks", endpoints_with_work, deliver_webhooks),  # by endpoint, not by organization
    Job("failing_webhooks", lambda services: endpoints_with_work(services, failing=True), deliver_webhooks),
)
