"""A subscriber with a browser that does no more than read pages and submit their forms."""

import re
from dataclasses import dataclass
from html import unescape

import httpx

APPROVES = "4242 4242 4242 4242"
MASTERCARD = "5555 5555 5555 4444"
NO_FUNDS = "4000 0000 0000 9995"
LOST = "4000 0000 0000 9987"
STOLEN = "4000 0000 0000 9979"
PAYER = {"phone": "(11) 91234-5678", "postal_code": "01304-000", "city": "São Paulo", "state": "SP"}
PAYER |= {"street": "Rua Augusta", "street_number": "100", "district": "Consolação"}


@dataclass
class Page:
    client: httpx.AsyncClient
    response: httpx.Response

    @property
    def text(self) -> str:
        body = self.response.text.partition("<body>")[2]
        return " ".join(unescape(re.sub(r"<[^>]+>", " ", body)).split())

    @property
    def has_form(self) -> bool:
        return "<form" in self.response.text

    @property
    def checked_fields(self) -> dict[str, str]:
        return dict.fromkeys(re.findall(r'<input type="checkbox" name="(\w+)" checked', self.response.text), "on")

    async def submit(self, *, headers=None, follow=True, **fields) -> Page:
        """A field given as None is left out, as a cleared checkbox is."""
        action = re.search(r'<form[^>]* action="([^"]+)"', self.response.text)[1]
        hidden = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', self.response.text))
        url = self.response.url.join(action)
        data = {name: value for name, value in (hidden | self.checked_fields | fields).items() if value is not None}
        response = await self.client.post(url, data=data, headers=headers, follow_redirects=follow)
        return Page(self.client, response)

    async def pay(self, number=APPROVES, **fields) -> Page:
        return await self.submit(**{"number": number, "expiry": "12/34", "cvc": "123"} | fields)

    async def follow(self, label: str) -> Page:
        path = re.search(rf'href="([^"]+)">{label}<', self.response.text)[1]
        return await visit(self.client, self.response.url.join(path))


async def visit(client, url, **options) -> Page:
    return Page(client, await client.get(url, follow_redirects=True, **options))


async def get_last4(subscription) -> str:
    return (await subscription.get("paymentMethod { last4 }"))["paymentMethod"]["last4"]


async def last_emailed_link(shop) -> str | None:
    newest = max(await shop.all("sandboxInbox", "id text"), key=lambda message: message["id"])
    found = re.search(r"https?://\S+", newest["text"])
    return found and found[0]
