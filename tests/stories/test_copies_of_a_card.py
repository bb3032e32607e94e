"""A gateway may answer a card that is saved again with the reference that it gave before."""

from datetime import timedelta

import pytest

from tests.external.conftest import Biller
from tests.portal.subscriber import PAYER, visit
from tests.support.counterparts import counterpart_of
from tests.support.fake_pagarme import APPROVES, CPF


@pytest.fixture
async def counterpart(shop, configure):
    async with counterpart_of("pagarme", shop, configure) as connected:
        yield connected


@pytest.fixture
def subscribe(shop, counterpart):
    async def with_a_card(*outcomes):
        token, owner = counterpart.card(*outcomes)
        counterpart.fake.saved_as[owner, APPROVES] = token
        return await shop.subscribe(card=token, customer={"gatewayCustomerId": owner, "taxId": CPF}), token

    return with_a_card


async def save_again(subscription, counterpart):
    page = await visit(subscription.shop.client, await subscription.portal_url())
    await page.submit(token=counterpart.fake.add_token(), **PAYER)
    return (await subscription.get("paymentMethod { id }"))["paymentMethod"]["id"]


@pytest.mark.parametrize("hours_apart", [0, 5])
async def test_a_hard_decline_blocks_every_copy_saved_before_it(shop, counterpart, subscribe, hours_apart):
    first, _ = await subscribe("stolen", "approved")
    at = await first.next_billing_at() + timedelta(hours=hours_apart)
    second = await shop.subscribe(card=None, customer=first.customer_id, at=at)
    assert await save_again(second, counterpart) != first.card_id

    await shop.days_pass(3)

    assert await shop.all("charges", "declineCode") == [{"declineCode": "stolen_card"}]
    assert await shop.all("recoveries", "status") == [{"status": "WAITING_FOR_CARD"}] * 2
    assert len(await shop.payloads("payment_method.updated")) == 2


async def test_a_copy_saved_after_the_decline_is_charged_and_is_the_one_that_attaching_gives(counterpart, subscribe):
    subscription, token = await subscribe("stolen", "approved")
    invoice = await subscription.renew()

    copy_id = await save_again(subscription, counterpart)

    assert await invoice.status() == "PAID"
    assert await subscription.shop.attach(subscription.customer_id, token) == copy_id


@pytest.mark.parametrize("is_repeated", [False, True])
async def test_a_reported_hard_decline_spares_a_copy_saved_since(shop, counterpart, is_repeated):
    biller, (token, owner) = Biller(shop), counterpart.card("approved")
    counterpart.fake.saved_as[owner, APPROVES] = token
    customer_id = await shop.customer(externalId="ana", gatewayCustomerId=owner, taxId=CPF)
    own = await shop.subscribe(card=token, customer=customer_id, at=await shop.now() + timedelta(days=1))
    failure = await biller.failure(code="stolen_card", cardToken=token)
    if is_repeated:
        await biller.report(failure)
    await shop.days_pass(hours=1)
    await save_again(own, counterpart)

    await biller.report(failure)
    await biller.go_live()

    assert await (await own.renew()).status() == "PAID"
    assert [card["data"]["object"]["id"] for card in await shop.payloads("payment_method.updated")] == [own.card_id]
