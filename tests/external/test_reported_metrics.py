"""Another system reports only its failures, so they are no part of the failure rate."""

from datetime import timedelta

from tests.external.helpers import NO_FUNDS
from tests.support.shop import START


async def get_metrics(shop):
    period = {"from": START, "to": START + timedelta(days=1)}
    [metrics] = await shop.query("recoveryMetrics", "failed renewalsCharged failureRate", **period)
    return metrics


async def test_failure_rate_covers_only_the_renewals_that_retoma_bills(shop, biller):
    await biller.fail()
    assert await get_metrics(shop) == {"failed": "49.90", "renewalsCharged": "0.00", "failureRate": None}

    await shop.renew("30.00")
    await shop.renew("10.00", card=NO_FUNDS)
    assert await get_metrics(shop) == {"failed": "59.90", "renewalsCharged": "40.00", "failureRate": 0.25}
