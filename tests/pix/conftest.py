import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from retoma.recovery.reconciler import organizations_to_reconcile, reconcile
from tests.dashboard.conftest import desk, new_desk, new_guest, new_member
from tests.support.counterparts import counterpart_of
from tests.support.fake_pagarme import CPF

__all__ = ["desk", "new_desk", "new_guest", "new_member"]

CODES = "pixCodes { id status text isOverpayment failure }"


@dataclass
class Subscriber:
    """Someone with a link, and a browser that runs no scripts."""

    client: httpx.AsyncClient
    invoice: object
    url: str

    async def post(self, suffix, **fields):
        await self.client.get(self.url)
        keys = {"csrf": self.client.cookies["retoma_portal"], "form_id": "0" * 32, "invoice": self.invoice.id}
        return await self.client.post(self.url + suffix, data=keys | fields, follow_redirects=True)

    async def codes(self):
        return (await self.invoice.get(CODES))["pixCodes"]

    async def get_code(self, **fields):
        page = await self.post("/pix", **fields)
        assert re.search(r"/pix/pix_\w+$", page.url.path), page.text
        return (await self.codes())[-1]

    async def stage(self, code):
        return (await self.client.get(f"{self.url}/pix/{code['id']}/stage")).text


@pytest.fixture
async def counterpart(shop, configure):
    async with counterpart_of("pagarme", shop, configure) as connected:
        yield connected


@pytest.fixture
def pagarme(counterpart):
    return counterpart.fake


@pytest.fixture
def link_to(client):
    async def open_link(invoice, *, hosted=False):
        return Subscriber(
            client, invoice, await (invoice.hosted_url() if hosted else invoice.subscription.portal_url())
        )

    return open_link


@pytest.fixture
def owing(shop, counterpart, link_to):
    """A Pagar.me subscriber whose renewal has just failed. The outcomes are those of the card's later charges."""

    async def renew(*outcomes, hosted=False, **customer):
        token, owner = counterpart.card("no_funds", *outcomes)
        invoice = await shop.renew(card=token, customer={"gatewayCustomerId": owner, "taxId": CPF} | customer)
        return await link_to(invoice, hosted=hosted)

    return renew


@pytest.fixture
def real_time_passes(services, shop):
    """And the poll then runs, as the ticker would have it."""
    passed = timedelta()
    services.real_now = lambda: datetime.now(UTC) + passed

    async def wait(*, poll=True, **duration):
        nonlocal passed
        passed += timedelta(**duration)
        if poll and shop.id in await organizations_to_reconcile(services):
            await reconcile(services, shop.id)

    return wait
