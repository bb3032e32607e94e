"""Unannounced restores of real databases, under the real command, against a fake Stripe on loopback."""

import asyncio
import shutil
import subprocess

import pytest

from tests.support.counterparts import Stripe
from tests.support.fake_stripe import fake_stripe
from tests.support.shop import START
from tests.upkeep.test_commands import refused, state

SUBSCRIPTION_COUNT = 5


@pytest.fixture
async def stripe(retoma):
    async with fake_stripe() as fake:
        retoma.configure(stripe_api_url=fake.url)
        yield fake


async def create_organization(retoma, server, stripe):
    shop = await retoma.new_shop(server, "--sandbox")
    await shop.advance(max(START, await shop.now()).replace(year=2036))
    await (counterpart := Stripe(shop, stripe)).connect()
    for _ in range(SUBSCRIPTION_COUNT):
        token, owner = counterpart.card("approved")
        await shop.subscribe(card=token, customer={"gatewayCustomerId": owner})
    return shop


async def start_server(retoma, shop):
    server = await retoma.serve("--no-worker")
    shop.client = retoma.client(server.url)
    return server


async def run_program(*arguments):
    await asyncio.to_thread(subprocess.run, arguments, check=True, timeout=60, capture_output=True)


async def test_a_copied_data_directory_causes_no_duplicate_charge(retoma, stripe):
    data_directory, copy_directory = retoma.directory / "retoma-data", retoma.directory / "copy"
    server = await retoma.serve("--no-worker")
    shop = await create_organization(retoma, server, stripe)
    await server.stop()
    shutil.copytree(data_directory, copy_directory)
    server = await start_server(retoma, shop)
    await shop.days_pass(1)
    assert (await state(shop), len(stripe.captures)) == ("RUNNING", SUBSCRIPTION_COUNT)
    await server.stop()

    retoma.configure(data_dir=copy_directory)
    server = await start_server(retoma, shop)
    await shop.days_pass(1)

    assert (await state(shop), len(stripe.captures)) == ("PAUSED_BY_RESTORE", SUBSCRIPTION_COUNT)
    assert "it has been restored from a backup" in server.log


@pytest.mark.postgres_only
async def test_a_dump_restored_under_running_servers_causes_no_duplicate_charge(retoma, stripe, own_database):
    retoma.configure(**own_database)
    url, dump = own_database["database_url"], retoma.directory / "retoma.dump"
    charging_server = await retoma.serve("--no-worker")
    shop, idle_server = await create_organization(retoma, charging_server, stripe), await retoma.serve("--no-worker")
    charging_client, idle_client = shop.client, retoma.client(idle_server.url)
    shop.client = idle_client
    await shop.days_pass(0)  # this server compares now, and then sends no charge
    await run_program("pg_dump", "--format=custom", "--file", dump, url)
    shop.client = charging_client
    await shop.days_pass(1)

    for client in (idle_client, charging_client):
        await run_program("pg_restore", "--clean", "--single-transaction", "--dbname", url, dump)
        shop.client = client
        await shop.days_pass(1)

        assert (await state(shop), len(stripe.captures)) == ("PAUSED_BY_RESTORE", SUBSCRIPTION_COUNT)


async def test_mark_restored_fails_while_a_server_runs(retoma, own_database):
    retoma.configure(**own_database)
    shop = await retoma.new_shop(await retoma.serve("--no-worker"))

    assert "Stop every" in await refused(retoma, "mark-restored", "2026-10-01T00:00:00Z")
    assert await state(shop) == "RUNNING"


async def test_a_wrong_secret_key_is_rejected_when_nothing_is_encrypted(retoma):
    await retoma.json("org", "create", "Clube do Café", "--sandbox", secret_key="a" * 32)
    retoma.configure(secret_key="b" * 32)

    worker, doctor = await asyncio.gather(retoma.run("worker"), retoma.run("doctor"))

    assert (worker.status, doctor.status) == (1, 1)
    assert all("is not the one that signed this database's links" in text for text in (worker.stderr, doctor.stdout))
    assert (await retoma.run("rotate-key", new_secret_key="c" * 32)).status == 0
    await retoma.worker(secret_key="c" * 32)
