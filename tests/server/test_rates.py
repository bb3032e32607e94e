import asyncio
from datetime import timedelta

import pytest

from retoma.gateways.pagarme import PagarmeGateway, client
from retoma.gateways.registry import PAGARME, Gateways, Pace
from retoma.gateways.sandbox import SandboxGateway
from retoma.rates import LocalRates
from retoma.recovery.pipeline import CLAIM_AHEAD_SECONDS, sweep
from server import redis_rates
from server.redis_rates import RedisRates
from server.settings import Settings
from server.wiring import build_services
from tests.support.counterparts import closing
from tests.support.fake_pagarme import fake_pagarme
from tests.support.processes import eventually
from tests.support.shop import Shop

HOURLY = 1 / 3600


@pytest.fixture
async def shared(redis):
    """As two processes would hold them."""
    pair = [RedisRates(redis.url), RedisRates(redis.url)]
    yield pair
    for rates in pair:
        await rates.close()


async def test_a_burst_is_allowed_and_then_the_rate():
    now = 0
    rates = LocalRates(lambda: now)
    assert [await rates.take_turn("a", 2, 3) for _ in range(5)] == [0, 0, 0, 0.5, 0.5]
    assert await rates.take_turn("b", 2, 3) == 0

    now = 1
    assert [await rates.take_turn("a", 2, 3) for _ in range(3)] == [0, 0, 0.5]


async def test_those_who_queue_get_successive_turns():
    rates = LocalRates(lambda: 0)

    assert [await rates.take_turn("a", 4, 1, queue=True) for _ in range(4)] == [0, 0.25, 0.5, 0.75]


async def test_rested_keys_are_forgotten_and_busy_ones_are_not():
    now = 0
    rates = LocalRates(lambda: now)
    await rates.take_turn("busy", 1e-6, 1)
    for now in range(5000):
        await rates.take_turn(f"passer-by {now}", 1, 1)

    assert len(rates._rested_at) < 2000
    assert await rates.take_turn("busy", 1e-6, 1) > 0


async def test_processes_share_one_allowance_through_redis(shared):
    waits = [await rates.take_turn("a", HOURLY, 3) for rates in shared * 3]
    queued = [await rates.take_turn("b", HOURLY, 1, queue=True) for rates in shared * 2]

    assert [round(wait * HOURLY) for wait in waits] == [0, 0, 0, 1, 1, 1]
    assert [round(wait * HOURLY) for wait in queued] == [0, 1, 2, 3]


async def test_a_process_keeps_the_limit_by_itself_while_redis_is_down(redis, shared, caplog, monkeypatch):
    monkeypatch.setattr(redis_rates, "TRY_AGAIN_SECONDS", 0)
    redis.stop()

    assert [round(await shared[0].take_turn("a", HOURLY, 2) * HOURLY) for _ in range(3)] == [0, 0, 1]
    assert caplog.text.count("keeps the rate limits by itself") == 1


async def test_a_gateway_s_pace_holds_across_processes(shared):
    here, there = (Pace(rates, "stripe:org", HOURLY) for rates in shared)
    await here.wait_turn(urgent=False)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(there.wait_turn(urgent=False), 0.2)


@pytest.mark.one_database
async def test_reads_of_one_pagarme_account_are_limited_across_processes(services, shared, monkeypatch):
    monkeypatch.setattr(client, "_READS_IN_A_BURST", 2)
    monkeypatch.setattr(client, "_SECONDS_A_BURST", 3600)

    async def read(rates, secret_key):
        gateways = Gateways(services.vault, SandboxGateway(services.real_now), {PAGARME: fake.url}, rates)
        keys = {"secret_key": secret_key, "public_key": fake.public_key, "timeout": timedelta(seconds=2)}
        async with closing(gateways.build(PAGARME, keys)) as gateway:
            fault = await gateway.check()
        return fault and fault.detail

    async with fake_pagarme() as fake:
        answers = [await read(rates, fake.secret_key) for rates in (*shared, shared[1])]
        fake.secret_key = "sk_test_another"

        assert answers == [None, None, "Pagar.me did not answer in time."]
        assert await read(shared[1], fake.secret_key) is None


async def test_a_pagarme_read_that_gives_up_waiting_uses_no_turn():
    now = 0
    rates = LocalRates(lambda: now)
    async with (
        fake_pagarme() as fake,
        closing(PagarmeGateway(fake.secret_key, fake.public_key, api_url=fake.url, rates=rates)) as gateway,
    ):
        for _ in range(19):
            assert await gateway.check() is None
        reads = [asyncio.create_task(gateway.check()) for _ in range(200)]
        await asyncio.wait(reads, timeout=1)
        for read in reads:
            read.cancel()
        now = 7

        assert await asyncio.wait_for(gateway.check(), 5) is None
        assert len(fake.calls) == 21


async def test_a_waiting_person_goes_ahead_of_the_backlog():
    pace, served = Pace(LocalRates(lambda: 0), "stripe:org", 100), []

    async def call(name):
        await pace.wait_turn(urgent=name == "person")
        served.append(name)

    await asyncio.gather(*map(call, ["backlog"] * 10 + ["person"]))

    assert served.index("person") <= 5  # the burst of four, and the one already given a turn


async def test_workers_together_claim_no_further_ahead_than_one(shop, services, monkeypatch):
    workers = [services, build_services(Settings(secret_key="s" * 32))]
    release, charge = asyncio.Event(), SandboxGateway.charge

    async def held_charge(gateway, order):
        await release.wait()
        return await charge(gateway, order)

    monkeypatch.setattr(SandboxGateway, "charges_per_second", 1)
    monkeypatch.setattr(SandboxGateway, "charge", held_charge)
    for _ in range(7):
        await shop.subscribe(at=await shop.now())

    sweeps = [asyncio.create_task(sweep(worker, shop.id)) for worker in workers]
    try:
        await eventually(lambda: any(run.done() for run in sweeps), seconds=10)
        assert len(await shop.all("invoices", "id")) == CLAIM_AHEAD_SECONDS
    finally:
        release.set()
        await asyncio.gather(*sweeps)
    assert await shop.all("invoices", "status") == [{"status": "PAID"}] * 7


async def test_two_servers_share_a_key_s_request_limit(retoma, redis):
    retoma.configure(broker_url=redis.url, api_requests_per_minute=3)
    first, second = await asyncio.gather(retoma.serve(), retoma.serve())
    here = await retoma.new_shop(first)
    there = Shop(retoma.client(second.url), here.id, here.api_key)

    answers = [await shop.post("{ organization { id } }") for shop in (here, there) * 2]

    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert 0 < int(answers[-1].headers["retry-after"]) <= 20
