"""A customer who is erased while Pagar.me is answering."""

from retoma.gateways.pagarme import PagarmeGateway
from retoma.store.models import Customer
from tests.portal.subscriber import PAYER, visit


async def test_a_card_on_its_way_does_not_tie_them_to_the_gateway_again(shop, pagarme, owing, monkeypatch):
    subscriber, exchange_token = await owing(), PagarmeGateway.exchange_token
    customer_id = subscriber.invoice.subscription.customer_id

    async def erased_meanwhile(*arguments):
        saved = await exchange_token(*arguments)
        await shop.mutate("customerErase", id=customer_id, confirmCancel=True)
        return saved

    monkeypatch.setattr(PagarmeGateway, "exchange_token", erased_meanwhile)
    await (await visit(shop.client, subscriber.url)).submit(token=pagarme.add_token(), **PAYER)

    customer = await Customer.get(id=customer_id)
    assert (customer.erased_at is not None, customer.gateway_customer_id, pagarme.captures) == (True, None, [])
