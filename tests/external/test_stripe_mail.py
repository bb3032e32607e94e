"""No e-mail asks for a payment that Stripe already has, even if its webhook was lost."""

from datetime import timedelta

import pytest

from jobs.catalogue import JOBS
from tests.external.helpers import NO_FUNDS


async def run_mail_jobs(account):
    """Return the state of the only e-mail."""
    services = account.services
    for job in [job for job in JOBS if "mail" in job.name] * 2:
        if account.shop.id in await job.find(services):
            await job.run(services, account.shop.id, services.real_now() + timedelta(seconds=5))
    [notification] = await account.shop.notifications("state")
    return notification["state"]


@pytest.mark.parametrize(("is_paid", "expected"), [(False, "SENT"), (True, "DROPPED")])
async def test_invoice_is_read_again_before_an_email(stripe, account, is_paid, expected):
    await account.fail(NO_FUNDS)
    if is_paid:
        stripe.close(account.invoice_id, "paid")
    account.ahead += timedelta(minutes=2)

    assert await run_mail_jobs(account) == expected


async def test_email_waits_while_its_invoice_cannot_be_read(stripe, account):
    await account.fail(NO_FUNDS)
    stripe.close(account.invoice_id, "paid")
    stripe.fail_next(400, path=account.invoice_id)
    await account.poll()
    stripe.fail_next(400, path=account.invoice_id)
    assert await run_mail_jobs(account) == "QUEUED"

    account.ahead += timedelta(minutes=5)
    assert await run_mail_jobs(account) == "DROPPED"
