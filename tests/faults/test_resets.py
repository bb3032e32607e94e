"""A server resets connections as they open. On uvloop, which Retoma runs on, libraries meet that in their own ways."""

import socket
import struct
import threading
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from ipaddress import ip_network
from itertools import cycle

import pytest
import uvloop

from jobs.broker import BrokerDown, job_message
from jobs.redis_broker import RedisBroker
from retoma.gateways.pagarme.gateway import PagarmeGateway
from retoma.gateways.protocol import Fault, Unknown
from retoma.gateways.stripe.gateway import StripeGateway
from retoma.outbox.smtp import Message, ServerTrouble, connection_to
from retoma.outbox.webhooks.transport import Transport
from retoma.services import SmtpServer
from server.redis_rates import RedisRates
from tests.support.counterparts import closing, new_order

TRIES = range(300)
GATEWAYS = {
    "stripe": lambda url: StripeGateway("sk_test_key", None, api_url=url),
    "pagarme": lambda url: PagarmeGateway("sk_test_key", "pk_test_key", api_url=url),
}


@pytest.fixture
def port():
    reached = threading.Event()

    def reset_each():
        with suppress(OSError):
            for greeting in cycle([b"", b"220 Hello\r\n"]):
                with listener.accept()[0] as connection:
                    reached.set()
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    with suppress(OSError):
                        connection.send(greeting)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=reset_each, daemon=True)).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
    server.join()
    assert reached.is_set()


@pytest.fixture
def run():
    loop = uvloop.new_event_loop()
    yield loop.run_until_complete
    loop.close()


@pytest.mark.parametrize("name", GATEWAYS)
def test_a_charge_is_unknown_or_was_never_sent(run, port, name):
    async def charge():
        async with closing(GATEWAYS[name](f"http://127.0.0.1:{port}")) as gateway:
            return {type(await gateway.charge(new_order("card_1", "cus_1"))) for _ in TRIES}

    assert run(charge()) <= {Unknown, Fault}


def test_a_webhook_is_a_failed_attempt(run, port):
    async def post():
        async with aclosing(Transport([ip_network("127.0.0.1/32")])) as transport:
            url, now = f"http://127.0.0.1:{port}", datetime.now(UTC)
            return [await transport.post(url, [], "evt_1", b"{}", now) for _ in TRIES]

    assert all(attempt.error for attempt in run(post()))


def test_an_e_mail_meets_trouble_with_the_server(run, port):
    async def send():
        async with connection_to(SmtpServer("127.0.0.1", port, False, None, None)) as connection:
            await connection.send(Message("shop@example.com", "ana@example.com", b"Hello"))

    for _ in TRIES:
        with pytest.raises(ServerTrouble):
            run(send())


def test_the_broker_is_down(run, port):
    broker = RedisBroker(f"redis://127.0.0.1:{port}")

    for _ in TRIES:
        with pytest.raises(BrokerDown):
            run(broker.post([job_message("sweep", "org_1")]))


def test_a_process_keeps_the_rate_limits_by_itself(run, port):
    async def take_turn():
        async with closing(RedisRates(f"redis://127.0.0.1:{port}")) as rates:
            return await rates.take_turn("key", 1, 1)

    assert {run(take_turn()) for _ in TRIES} == {0}
