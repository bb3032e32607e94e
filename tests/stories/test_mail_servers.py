"""Mail servers that are slow, strict or set up wrongly."""

import asyncio
import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from retoma.outbox import mail, smtp
from retoma.store.models import Notification
from tests.support.smtp import MailServer
from tests.support.stories import D

pytestmark = pytest.mark.one_database

ANA = {"email": "ana@example.com"}


@pytest.fixture
def serve(configure):
    started = []

    def start(server, **options):
        server.start(**options)
        started.append(server)
        configure(**server.settings)
        return server

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def self_signed(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out certificate"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    return context


async def send_later(services, shop, **span):
    services.real_now = lambda: datetime.now(UTC) + timedelta(**span)
    await mail.send_mail(services, shop.id)


async def states(shop):
    return [notification["state"] for notification in await shop.notifications("state")]


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        ("550 relay not permitted", "SENT"),
        ("550 5.4.5 Daily user sending limit exceeded", "SENT"),
        ("554 5.7.1 Access denied", "SENT"),
        ("550 5.1.1 No such user", "FAILED"),
    ],
)
async def test_a_refusal_that_the_operator_can_mend_loses_no_email(shop, services, serve, answer, state):
    server = serve(MailServer())
    server.refusals[ANA["email"]] = answer
    await shop.renew(card="expired_card", customer=ANA)

    server.refusals.clear()
    await send_later(services, shop, days=2)

    assert await states(shop) == [state]


async def test_one_that_is_never_mended_is_given_up(shop, services, serve):
    serve(MailServer()).refusals[ANA["email"]] = "554 5.7.1 Access denied"
    await shop.renew(card="expired_card", customer=ANA)

    await send_later(services, shop, days=4)

    assert await states(shop) == ["FAILED"]


async def test_a_relay_with_its_own_certificate_gets_mail_but_never_a_password(shop, serve, configure, self_signed):
    server = serve(MailServer(), tls_context=self_signed, require_starttls=True)
    await shop.renew(card="expired_card")

    configure(**server.settings | {"smtp_url": server.url.replace("//", "//user:password@")})
    await shop.renew(card="expired_card")

    sent, waiting = await shop.notifications("state detail")
    assert (sent["state"], waiting["state"]) == ("SENT", "QUEUED")
    assert "certificate" in waiting["detail"].lower()


class TwoAtOnce(MailServer):
    served = ()

    async def handle_MAIL(self, server, session, envelope, address, options):
        if server not in self.served:
            if len(self.served) == 2:
                return "432 4.3.2 Too many connections"
            self.served = (*self.served, server)
        envelope.mail_from = address
        return "250 OK"


async def test_a_server_that_allows_fewer_connections_gets_the_rest_through_those(shop, services, serve):
    server = serve(TwoAtOnce())
    for _ in range(20):
        await shop.subscribe(card="expired_card", at=D)

    await shop.advance(D)
    assert len(server.messages) == 18

    server.served = ()
    await send_later(services, shop, seconds=5)
    assert (len(server.messages), set(await states(shop))) == (20, {"SENT"})


class NeverConfirms(MailServer):
    async def handle_DATA(self, *arguments):
        await super().handle_DATA(*arguments)
        await asyncio.sleep(60)


async def test_an_email_that_is_never_confirmed_is_repeated_only_once(shop, services, serve, monkeypatch):
    monkeypatch.setattr(smtp, "ACCEPTANCE_SECONDS", 0.5)
    server = serve(NeverConfirms())
    await shop.renew(card="expired_card")

    for hours in (1, 2, 3):
        await send_later(services, shop, hours=hours)

    assert len(server.messages) == 2
    [notification] = await shop.notifications("state detail")
    assert (notification["state"], "may have delivered" in notification["detail"]) == ("FAILED", True)


async def test_an_email_is_checked_again_after_a_slow_greeting(shop, services, serve, configure, monkeypatch):
    configure(**(server := MailServer()).settings)
    invoice = await shop.renew(card="insufficient_funds,approved")
    serve(server)
    greet = smtp.Connection.check

    async def slowly(connection):
        await greet(connection)
        await invoice.pay()
        services.real_now = lambda: datetime.now(UTC) + timedelta(minutes=1, seconds=8)

    monkeypatch.setattr(smtp.Connection, "check", slowly)
    await send_later(services, shop, minutes=1)

    assert (server.messages, await states(shop)) == ([], ["DROPPED"])


async def test_a_reply_address_that_many_servers_would_refuse_is_not_saved(shop):
    [error] = (await shop.attempt("organizationUpdate", input={"replyTo": "cobrança@example.com"}))["errors"]

    assert "no accents" in error["message"]


async def test_a_crash_at_any_moment_would_repeat_only_the_last_few_emails(shop, services, serve, monkeypatch):
    server = serve(MailServer())
    monkeypatch.setattr(mail, "MAX_UNRECORDED", 2)
    for _ in range(12):
        await shop.subscribe(card="expired_card", at=D)
    send, at_risk = smtp.Connection.send, []

    async def and_count(connection, message):
        await send(connection, message)
        at_risk.append(len(server.messages) - await Notification.filter(organization_id=shop.id, state="SENT").count())

    monkeypatch.setattr(smtp.Connection, "send", and_count)
    await shop.advance(D)

    assert max(at_risk) < mail.MAX_UNRECORDED + mail.CONNECTIONS
    assert (len(server.messages), len(await shop.all("sandboxInbox", "id"))) == (12, 12)
