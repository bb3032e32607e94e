import pytest

from retoma.recovery.reconciler import organizations_to_reconcile, reconcile
from retoma.store.lookup import load_organization
from retoma.upkeep.restore_check import check_restore, organizations_to_check
from retoma.upkeep.restore_detection import RestoreDetector
from tests.dashboard.conftest import desk, new_desk, new_guest, new_member
from tests.integrations.conftest import new_receiver, real_time_passes, receiver
from tests.support.counterparts import counterpart_of
from tests.support.fake_pagarme import CPF

__all__ = ["desk", "new_desk", "new_guest", "new_member", "new_receiver", "real_time_passes", "receiver"]


@pytest.fixture
async def counterpart(request, shop, services, configure):
    async with counterpart_of(getattr(request, "param", "stripe"), shop, configure) as connected:
        services.gateways.line(await load_organization(shop.id)).pace = None
        yield connected


@pytest.fixture
def subscribe(shop, counterpart):
    async def create(*outcomes, **terms):
        token, owner = counterpart.card(*outcomes)
        return await shop.subscribe(card=token, customer={"gatewayCustomerId": owner, "taxId": CPF}, **terms)

    return create


@pytest.fixture
def run_job(services, shop, real_time_passes):
    """For two minutes: long enough for a reading, and not for a gateway's margin."""

    async def run():
        for _ in range(2):
            if shop.id in await organizations_to_check(services):
                await check_restore(services, shop.id)
            if shop.id in await organizations_to_reconcile(services):
                await reconcile(services, shop.id)
            real_time_passes(seconds=61)

    return run


@pytest.fixture
def check(services, shop, run_job, real_time_passes):
    async def run_to_the_end():
        await run_job()
        if resumes_at := (await load_organization(shop.id)).restore_resumes_at:
            real_time_passes(seconds=(resumes_at - services.real_now()).total_seconds())
            await run_job()

    return run_to_the_end


@pytest.fixture
def restart(services):
    def replace_detector():
        services.restore_guard = RestoreDetector()

    return replace_detector


@pytest.fixture
def restore_unannounced(restart):
    async def restore(backup):
        await backup.restore(marked=False)
        restart()

    return restore


@pytest.fixture
async def gateway(services, shop, counterpart):
    return services.gateways.line(await load_organization(shop.id), counterpart.name).gateway


@pytest.fixture
def list_calls(gateway, monkeypatch):
    calls, list_attempts = [], gateway.list_attempts

    async def record_call(since, cursor):
        calls.append(cursor)
        return await list_attempts(since, cursor)

    monkeypatch.setattr(gateway, "list_attempts", record_call)
    return calls
