"""The app runs in this process, on one database a run. Each test has its own services and organizations.

`--database=postgres` runs only the tests that use the database, less those marked `one_database`.
No job runs by itself here: move a shop's clock, or call the use case.
"""

import os
from contextlib import AsyncExitStack
from dataclasses import fields

import httpx
import pytest

from retoma.accounts.organizations import create_organization
from retoma.store.database import open_database
from retoma.store.transactions import finish_uninterrupted_work
from server.settings import Settings
from server.wiring import build_services
from tests.support.http import listen, serve
from tests.support.network_guard import plugin as network_guard_plugin
from tests.support.postgres import Postgres
from tests.support.processes import Retoma
from tests.support.redis import RedisServer
from tests.support.shop import START, Shop, instant
from tests.support.smtp import MailServer

SECRET_KEY = "a secret key that only the tests use"
LOCAL_URL = "http://127.0.0.1"


def pytest_addoption(parser):
    parser.addoption("--database", choices=("sqlite", "postgres"), default="sqlite")
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_configure(config):
    config.pluginmanager.register(network_guard_plugin)
    config.addinivalue_line("markers", "one_database: the database is not the subject, so SQLite is enough")
    config.addinivalue_line("markers", "postgres_only: runs only with --database=postgres")
    for name in [name for name in os.environ if name.startswith("RETOMA_")]:
        del os.environ[name]  # a developer's own database or mail server must never be reached


def pytest_collection_modifyitems(config, items):
    def belongs(item):
        if item.get_closest_marker("postgres_only"):
            return config.option.database == "postgres"
        is_for_both = "database_kind" in item.fixturenames and not item.get_closest_marker("one_database")
        return is_for_both or config.option.database == "sqlite"

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = filter(belongs, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _without_skips((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _without_skips((yield), collector.config)


def _without_skips(report, config):
    if report.skipped and config.option.no_skips and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def database_kind(request):
    return request.config.option.database


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    try:
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture(scope="session")
def new_database(request, database_kind, tmp_path_factory):
    """`await new_database()` gives the URL of an empty database, of this run's kind."""

    async def new_sqlite():
        return f"sqlite://{tmp_path_factory.mktemp('database') / 'retoma.sqlite3'}"

    return request.getfixturevalue("postgres").new_database if database_kind == "postgres" else new_sqlite


@pytest.fixture(scope="session")
async def database(new_database):
    """The URL of the database that this process has open."""
    url = await new_database()
    async with open_database(url):
        yield url


@pytest.fixture
async def services(database):
    """Assign to its fields freely, `real_now` included, or use `configure`."""
    services = build_services(Settings(secret_key=SECRET_KEY), LOCAL_URL)
    yield services
    await finish_uninterrupted_work()
    await services.gateways.close()


@pytest.fixture
def configure(services):
    """Change the operator's settings: `configure(stripe_api_url=url)`, `configure(**smtp.settings)`."""
    chosen = {"secret_key": SECRET_KEY}

    def change(**settings):
        chosen.update(settings)
        rebuilt = build_services(Settings(**chosen))
        for field in fields(services):
            if field.name not in ("local_url", "wake", "real_now", "is_stopping", "lanes"):
                setattr(services, field.name, getattr(rebuilt, field.name))

    return change


@pytest.fixture
def app(services):
    from server.app import create_app  # tests of the rules need not wait for the GraphQL schema

    return create_app(services)


@pytest.fixture
async def client(app):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=LOCAL_URL) as client:
        yield client


@pytest.fixture
def new_shop(services, client):
    """`await new_shop(timezone="UTC", clock=None)` follows real time, and `sandbox=False` is live."""

    async def create(name="Clube do Café", *, timezone="America/Sao_Paulo", sandbox=True, clock=START, **options):
        clock = instant(clock) if sandbox else None
        organization, api_key = await create_organization(
            services, name, timezone=timezone, sandbox=sandbox, clock=clock, **options
        )
        return Shop(client, organization.id, api_key)

    return create


@pytest.fixture
async def shop(new_shop):
    """A sandbox in São Paulo, in English, whose clock stands at START."""
    return await new_shop()


@pytest.fixture
async def site(app, services):
    """The app's URL on a loopback port, for a browser. Links made from now on lead there."""
    listener, services.local_url = listen()
    async with serve(app, listener) as url:
        yield url


@pytest.fixture
async def retoma(tmp_path):
    """The real command, on a SQLite file of its own. `retoma.configure(**own_database)` takes this run's kind."""
    async with AsyncExitStack() as stack:
        yield Retoma(tmp_path, stack)


@pytest.fixture
async def own_database(new_database):
    return {"database_url": await new_database(), "secret_key": SECRET_KEY}


@pytest.fixture
def smtp():
    server = MailServer()
    server.start()
    yield server
    server.stop()


@pytest.fixture
async def redis():
    server = RedisServer()
    await server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
async def browser():
    from tests.support.browser import open_chromium

    async with open_chromium() as browser:
        yield browser


@pytest.fixture
async def new_page(browser):
    """`await new_page(java_script_enabled=False)`: Playwright's context options, with cookies of its own."""
    from tests.support.browser import record_blocked_requests

    async with AsyncExitStack() as stack:

        async def create(**options):
            context = await stack.enter_async_context(await browser.new_context(**options))
            context.set_default_timeout(20_000)
            record_blocked_requests(context)
            return await context.new_page()

        yield create


@pytest.fixture
async def page(new_page):
    from tests.support.browser import PHONE

    return await new_page(viewport=PHONE)
