"""What the pages show, and what their forms do."""

import csv
import re
from html import unescape
from io import StringIO

import pytest

from retoma.outbox.webhooks.courier import deliver_webhooks
from retoma.store.models import AuditEntry, Invoice, WebhookDelivery
from tests.support.processes import free_port


async def audited(shop, desk):
    entries = AuditEntry.filter(organization_id=shop.id, actor_id=desk.member.id).exclude(action="signIn")
    return await entries.order_by("id").values_list("action", flat=True)


async def named(shop, name, card="insufficient_funds", **terms):
    return await shop.subscribe(customer={"name": name}, card=card, **terms)


async def test_the_overview_shows_one_currency_at_a_time(shop, desk):
    await shop.renew("30.00", card="insufficient_funds,approved")
    await shop.renew("10.00", card="expired_card")
    await shop.renew("9000", currency="CLP", card="do_not_honor")
    await shop.days_pass(1)

    reais, pesos = await desk.text("/"), await desk.text("/", currency="CLP", days=7)

    assert "Failed R$40.00 2 invoices 100.0% of renewals Recovered R$30.00 1 invoice 75.0% of what failed" in reais
    assert "Failed CLP 9,000 1 invoice" in pesos
    assert "Needs attention" not in reais


async def test_the_overview_says_what_needs_attention(shop, desk):
    paid = await shop.renew()
    await Invoice.filter(id=paid.id).update(overpaid_minor=4990)
    await shop.renew(card="insufficient_funds")
    await shop.renew(card="approved@999h", customer={"name": "Bia Pendente"})
    await desk.post("/charging/pause")
    await shop.days_pass(15)

    overview = await desk.text("/")

    for problem in (
        "Charging is paused",
        "1 recovery needs your decision",
        "1 charge is stuck",
        "1 invoice was overpaid",
    ):
        assert problem in overview
    assert "Bia Pendente" in await desk.text("/stuck")
    assert re.search(r"Overpayments Refund the excess at the gateway\. .*R\$49\.90", await desk.text("/overpaid"))
    assert "All clear" in await desk.text("/found-payments")
    shown_ids = re.findall(r'name="recovery_ids" value="(\w+)"', (await desk.get("/")).text)
    await desk.post("/lapsed", action="STOP", recovery_ids=shown_ids)
    assert not re.search("is paused|your decision", desk.words(await desk.post("/charging/resume")))


async def test_a_live_organization_is_told_what_is_missing_and_has_no_sandbox_pages(new_shop, new_desk):
    desk = await new_desk(of=await new_shop(sandbox=False))

    overview = await desk.text("/")

    assert "No gateway is connected" in overview
    assert "RETOMA_SMTP_URL" in overview
    assert [(await desk.get(path)).status_code for path in ("/inbox", "/clock")] == [404, 404]


async def test_failing_mail_is_shown(shop, desk, smtp, configure):
    configure(**smtp.settings)
    smtp.refusals["gone@example.com"] = "550 No such user"
    await shop.renew(card="insufficient_funds", customer={"email": "gone@example.com"})
    smtp.stop()
    await shop.renew(card="insufficient_funds")

    overview = await desk.text("/")

    assert "1 email was refused this week" in overview
    assert "Email is not going out" in overview
    assert "550 No such user" in await desk.text("/notifications", state="FAILED")


async def test_recoveries_are_searched_filtered_and_paged_both_ways(shop, desk, monkeypatch):
    monkeypatch.setattr("dashboard.paging.PAGE_SIZE", 2)
    for name, card in (("Nome1", "expired_card"), ("Nome2", "do_not_honor,approved"), ("Nome3", "insufficient_funds")):
        await (await named(shop, name, card)).renew()
    await shop.days_pass(1)

    async def names(path="/recoveries", **query):
        return re.findall(r"Nome\d", await desk.text(path, **query))

    async def follow(path, direction):
        return "/recoveries" + unescape(re.search(rf'href="(\?{direction}=\w+)"', (await desk.get(path)).text)[1])

    older = await follow("/recoveries", "after")
    assert [await names(), await names(older)] == [["Nome3", "Nome2"], ["Nome1"]]
    assert await names(await follow(older, "before")) == ["Nome3", "Nome2"]
    assert await names(search="OME2") == await names(outcome="recovered") == ["Nome2"]
    assert await names(reason="expired_card") == await names(status="WAITING_FOR_CARD") == ["Nome1"]
    assert await names(**{"from": "2026-10-02"}) == await names(currency="USD") == []
    assert await names(to="2026-10-01") == ["Nome3", "Nome2"]


async def test_an_export_holds_every_match_and_no_formula(shop, desk, monkeypatch):
    monkeypatch.setattr("dashboard.export.MAX_PAGE_SIZE", 2)
    safe = {
        "=1+1": "'=1+1",
        "@A1": "'@A1",
        "-2": "'-2",
        "+2": "'+2",
        'Zé;"=A1': "Zé;'\"=A1",
        "Ana-Lu, Jr": "Ana-Lu, Jr",
    }
    for name in safe:
        await named(shop, name)
    await named(shop, "Filtered out", "expired_card")
    await shop.days_pass(hours=1)

    answer = await desk.get("/recoveries.csv", status="RETRYING")

    exported = list(csv.DictReader(StringIO(answer.content.decode("utf-8-sig"))))
    assert sorted(row["customer_name"] for row in exported) == sorted(safe.values())
    assert (exported[0]["amount"], exported[0]["first_failed_at"]) == ("49.90", "2026-10-01T10:00:00-03:00")


@pytest.mark.parametrize(
    ("button", "action", "invoice_status", "recovery_status"),
    [
        ("stop", "recoveryStop", "OPEN", "STOPPED"),
        ("void", "invoiceVoid", "VOID", "STOPPED"),
        ("paid", "invoiceMarkPaid", "PAID", "RECOVERED"),
    ],
)
async def test_a_button_acts_once_and_is_audited(shop, desk, button, action, invoice_status, recovery_status):
    invoice = await shop.renew(card="insufficient_funds")

    answers = [await desk.post(f"/invoices/{invoice.id}/{button}") for _ in range(2)]

    assert [answer.status_code for answer in answers] == [200, 422]
    assert (await invoice.status(), (await invoice.recovery())["status"]) == (invoice_status, recovery_status)
    assert await audited(shop, desk) == [action]


async def test_a_charge_form_sent_twice_charges_once(shop, desk):
    invoice = await shop.renew(card="insufficient_funds,do_not_honor,approved")

    for _ in range(2):
        answer = await desk.post(f"/invoices/{invoice.id}/charge", idempotency_key="one form")

    assert "The charge was declined: Do not honor." in answer.text
    assert len(await invoice.charges()) == 2


async def test_a_blocked_card_says_why_and_what_to_do_and_a_viewer_gets_no_link(shop, desk, new_desk):
    invoice = await shop.renew(card="stolen_card")

    answer = await desk.post(f"/invoices/{invoice.id}/charge", idempotency_key="a")

    assert "Visa •••• 4242 is blocked: Stolen card." in desk.words(answer)
    assert "Send the subscriber a link" in answer.text
    assert len(await invoice.charges()) == 1
    assert (await desk.client.get(re.search(r'value="(\S+/pay/sub_\S+)"', answer.text)[1])).status_code == 200
    assert "/pay/" not in (await (await new_desk("VIEWER")).get(f"/invoices/{invoice.id}")).text


async def test_wording_is_previewed_saved_and_restored(shop, desk):
    which, wording = "?kind=PAYMENT_FAILED&language=en", {"subject": "Oops, {customer_name}", "body": "<b>Hi</b>"}

    preview = await desk.post(f"/settings/preview{which}", **wording)
    refused = await desk.post(f"/settings/emails{which}", subject="{password}", body="Kept as typed")
    await desk.post(f"/settings/emails{which}", **wording)
    await shop.renew(card="insufficient_funds")
    await desk.post(f"/settings/emails{which}", reset="")
    await shop.days_pass(1)

    assert "&lt;b&gt;Hi" in preview.text
    assert preview.headers["content-security-policy"].startswith("sandbox ")
    assert re.search(r"Unknown placeholder \{password\}.*Kept as typed", desk.words(refused))
    assert [message["subject"][:9] for message in await shop.all("sandboxInbox", "subject")] == [
        "Oops, Ana",
        "Your paym",
    ]


async def test_branding_is_previewed_without_saving_and_then_saved(shop, desk):
    branding = {"name": "Nova Marca", "locale": "es-MX", "color": "#0F766E"}

    assert "#0f766e" in (await desk.post("/settings/preview", **branding)).text
    assert "#rrggbb" in (await desk.post("/settings/preview", **branding | {"color": "red"})).text
    assert await shop.query("organization", "color") == {"color": None}
    await desk.post("/settings/branding", **branding)

    assert await shop.query("organization", "name locale color") == branding | {"color": "#0f766e"}


async def test_a_key_is_shown_once_has_its_scopes_and_can_be_rotated_and_revoked(shop, desk):
    def secret_in(answer):
        return re.search(r"rk_test_\w+", answer.text)[0]

    created = await desk.post("/keys", name="Reports", scopes=["READ"])
    key_id = re.findall(r"/keys/(\w+)/rotate", created.text)[-1]
    shop.api_key = secret_in(created)
    assert (await shop.attempt("chargingPause"))["errors"][0]["code"] == "FORBIDDEN"
    assert shop.api_key not in (await desk.get("/keys")).text

    successor = secret_in(await desk.post(f"/keys/{key_id}/rotate"))
    await desk.post(f"/keys/{key_id}/revoke")

    assert (await shop.post("{ organization { id } }")).status_code == 401
    shop.api_key = successor
    assert await shop.query("organization", "id") == {"id": shop.id}
    assert re.search("apiKeyRevoke.*apiKeyRotate.*apiKeyCreate", await desk.text("/audit"))


async def test_a_failing_webhook_is_shown_and_can_be_replayed(services, shop, desk, configure):
    configure(webhook_allow="127.0.0.1/32")
    created = await desk.post("/webhooks", url=f"http://127.0.0.1:{free_port()}/", event_types="customer.*")
    endpoint_id = re.search(r"/webhooks/(we_\w+)", created.text)[1]
    await shop.customer(name="Bia Evento")
    await deliver_webhooks(services, endpoint_id)
    delivery = await WebhookDelivery.get(endpoint_id=endpoint_id)

    assert "whsec_" in created.text
    assert "A webhook endpoint is failing" in await desk.text("/")
    assert "customer.created" in await desk.text(f"/webhooks/{endpoint_id}")
    replayed = await desk.post(f"/webhooks/deliveries/{delivery.id}/replay")
    assert re.search("No answer.*Bia Evento", desk.words(replayed))
    assert (delivery.failures, (await WebhookDelivery.get(id=delivery.id)).failures) == (1, 0)

    assert "Disabled" in desk.words(await desk.post(f"/webhooks/{endpoint_id}/switch"))
    assert "whsec_" in (await desk.post(f"/webhooks/{endpoint_id}/rotate")).text
    assert "No endpoints" in (await desk.post(f"/webhooks/{endpoint_id}/delete")).text


async def test_a_refused_gateway_key_is_explained_and_never_echoed(desk):
    answer = await desk.post("/settings/gateway/stripe", **{"stripe.secret_key": "sk_live_abc123"})

    assert "A sandbox takes only a test key" in answer.text
    assert "abc123" not in answer.text


async def test_the_clock_moves_to_a_local_time_and_runs_what_falls_due(shop, desk):
    invoice = await shop.renew(card="insufficient_funds,approved")

    await desk.post("/clock", to="2026-10-02T10:00")

    assert (await shop.now()).isoformat() == "2026-10-02T13:00:00+00:00"
    assert await invoice.status() == "PAID"
    assert "only moves forward" in (await desk.post("/clock", to="2026-10-01T10:00")).text


async def test_the_language_follows_the_browser_until_the_member_chooses(desk):
    desk.client.headers["Accept-Language"] = "fr,pt-PT;q=0.9,en;q=0.8"
    assert "Visão geral" in await desk.text("/")

    answer = await desk.post("/language", locale="es-419", back="//example.com/recoveries")

    assert answer.url.host == "127.0.0.1"
    assert "Ingresa un correo válido" in (await desk.post("/settings/team", email="no", role="VIEWER")).text


async def test_names_stay_text(shop, desk):
    invoice = await (await named(shop, "<i>%(x)s {{ 7*7 }}")).renew()

    for path in ("/", "/recoveries", "/notifications", f"/invoices/{invoice.id}"):
        page = (await desk.get(path)).text
        assert "<i>" not in page
        assert "&lt;i&gt;%(x)s {{ 7*7 }}" in page


@pytest.mark.parametrize(
    "address",
    [
        "/?from=2026-10-02&to=2026-10-01",
        "/?from=0001-01-01",
        "/?to=2000-01-01",
        "/recoveries?status=NOPE",
        "/recoveries?after=%00",
        "/recoveries.csv?search=%00a",
        "/recoveries?currency=%00",
        "/settings/recovery?preset=x",
    ],
)
async def test_a_bad_address_is_refused_with_a_reason(desk, address):
    answer = await desk.get(address)

    assert (answer.status_code, "That did not work" in answer.text) == (400, True)


async def test_ending_a_recovery_warns_of_the_renewal_that_is_queued_behind_it(shop, desk):
    invoice = await shop.renew("49.90", card="insufficient_funds", interval="WEEK")
    assert "charged at once" not in await desk.text(f"/invoices/{invoice.id}")

    await shop.days_pass(8)

    assert (await desk.text(f"/invoices/{invoice.id}")).count("49.90, is waiting behind this invoice") == 3


async def test_reloading_the_answer_to_a_form_makes_no_second_key_endpoint_or_secret(shop, desk, configure):
    async def send_twice(page, path, **fields):
        key = re.search(r'name="idempotency_key" value="(.+?)"', (await desk.get(page)).text)[1]
        return [(await desk.post(path, idempotency_key=key, **fields)).text for _ in range(2)]

    def secrets_in(answers):
        return {re.search(r"whsec_[\w+/=]+", answer)[0] for answer in answers}

    configure(webhook_allow="127.0.0.1/32")

    created = secrets_in(await send_twice("/webhooks", "/webhooks", url=f"http://127.0.0.1:{free_port()}/"))
    [endpoint] = await shop.query("webhookEndpoints", "id")
    rotated = secrets_in(await send_twice(f"/webhooks/{endpoint['id']}", f"/webhooks/{endpoint['id']}/rotate"))
    _, reloaded = await send_twice("/keys", "/keys", name="Reports", scopes=["READ"])

    assert (len(created), len(rotated - created), len(await shop.all("apiKeys", "id"))) == (1, 1, 2)
    assert "has already been created" in reloaded
