"""Builds the services from the settings, and opens and closes what they rest on."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

import uvloop

from retoma.gateways.registry import PAGARME, STRIPE, Gateways
from retoma.gateways.sandbox import SandboxGateway
from retoma.rates import LocalRates, Rates
from retoma.rules.refusal import Refusal
from retoma.services import Services
from retoma.store.database import open_database, where
from retoma.store.vault import Vault
from retoma.upkeep.checkpoints import initialize_checkpoints
from retoma.upkeep.restore_detection import RestoreDetector
from retoma.upkeep.secret_key import trust_retired_keys
from retoma.upkeep.sqlite_file import refuse_foreign_log, refuse_if_moved, using
from server.logs import configure_logs, redact
from server.problem import Problem
from server.settings import Settings, load_settings
from templates.mail import render_letter

DEFAULT_LOCAL_URL = "http://127.0.0.1:8000"
CHECK_THE_DATABASE = "Check RETOMA_DATA_DIR and RETOMA_DATABASE_URL."


def build_services(settings: Settings, local_url: str = DEFAULT_LOCAL_URL, rates: Rates | None = None) -> Services:
    rates = rates or LocalRates()
    vault = Vault(settings.secret())
    sandbox = SandboxGateway(lambda: services.real_now())
    services: Services = Services(
        vault=vault,
        gateways=Gateways(vault, sandbox, {STRIPE: settings.stripe_api_url, PAGARME: settings.pagarme_api_url}, rates),
        restore_guard=RestoreDetector(),
        rates=rates,
        render=render_letter,
        mail=settings.mail,
        public_url=settings.public_url,
        local_url=local_url,
        api_requests_per_minute=settings.api_requests_per_minute,
        webhook_networks=settings.webhook_allow,
        retention=timedelta(days=settings.retention_days),
    )
    return services


@asynccontextmanager
async def open_services(settings: Settings, local_url: str = DEFAULT_LOCAL_URL) -> AsyncIterator[Services]:
    """With the database open and migrated."""
    async with AsyncExitStack() as stack:
        rates = None
        if settings.broker_url is not None:
            from server.redis_rates import RedisRates

            stack.push_async_callback((rates := RedisRates(settings.broker_url)).close)
        try:
            if settings.database_url is None or settings.secret_key is None:
                settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            services = build_services(settings, local_url, rates)
        except OSError as error:
            place = f"{settings.data_dir} (RETOMA_DATA_DIR)"
            raise Problem(f"Cannot use the data directory {place}: {error.strerror}.") from None
        stack.push_async_callback(services.gateways.close)
        try:
            if file := settings.sqlite_file:
                stack.enter_context(using(file))
                refuse_foreign_log(file)
                refuse_if_moved(file)
                if not file.exists():
                    file.touch(mode=0o600)  # SQLite would let everyone read it, and its log
            await stack.enter_async_context(open_database(settings.database))
            await trust_retired_keys(services.vault, services.real_now())
            await initialize_checkpoints()
        except Refusal as refusal:
            raise Problem(refusal.message) from None
        except Exception as error:  # each driver has errors of its own
            cause = str(error.__context__ or error) or "it does not answer"
            raise Problem(f"Cannot open the database {where(settings.database)}: {redact(cause)}") from None
        yield services


def run_with_services[T](work: Callable[[Services, Settings], Awaitable[T]], local_url: str = DEFAULT_LOCAL_URL) -> T:
    """The frame of a command: read the settings, set up the logs, open everything, work, and close."""
    settings = load_settings()
    configure_logs(settings.log_level, as_json=settings.log_format == "json")

    async def run() -> T:
        async with open_services(settings, local_url) as services:
            return await work(services, settings)

    return uvloop.run(run())


def require_database(settings: Settings) -> None:
    """For commands that must not make a new one: the default data directory is relative."""
    if (file := settings.sqlite_file) and not file.exists():
        raise Problem(f"There is no database at {file}. {CHECK_THE_DATABASE}")


def describe_key_mismatch(settings: Settings) -> str:
    return (
        f"The secret key in {settings.key_location} is not the one that signed this database's links. "
        "Put the right one back. If it is lost, run `retoma rotate-key`: links that were already sent stop working."
    )


async def check_broker(settings: Settings) -> None:
    if settings.broker_url is None:
        return
    from redis import RedisError

    from jobs.redis_broker import NAMESPACE, connect

    try:
        async with connect(settings.broker_url) as redis:
            await redis.set(f"{NAMESPACE}:check", 1, ex=1)  # a replica, or a full Redis, would answer a ping
    except (RedisError, TypeError) as error:  # the latter for an unknown option in the URL
        raise Problem(f"Cannot reach Redis at {where(settings.broker_url)} (RETOMA_BROKER_URL): {error}") from None
