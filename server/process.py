"""A long-running process: its ports, its jobs, and stopping without losing a charge in flight."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import NamedTuple

import uvicorn
from starlette.types import ASGIApp

from jobs.background import run_jobs
from retoma.services import Services
from retoma.upkeep.secret_key import matches_fingerprint, save_fingerprint, sealed_secrets
from server.logs import AccessLog
from server.problem import Problem
from server.settings import Settings, unread_variables
from server.signals import on_first_signal
from server.wiring import check_broker, describe_key_mismatch

WEBSOCKET_MESSAGE_BYTES = 128 * 1024
REQUEST_GRACE_SECONDS = 30
_WAYS_IN = {"0.0.0.0": "127.0.0.1", "::": "::1"}

logger = logging.getLogger(__name__)


class Listener(NamedTuple):
    socket: socket.socket
    url: str


def listen(host: str, port: int) -> Listener:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        bound = socket.create_server(address, family=family, backlog=2048)
    except socket.gaierror, UnicodeError:
        raise Problem(f"Cannot listen on {host!r}: there is no such host.") from None
    except OSError as error:
        raise Problem(f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}.") from None
    name = _WAYS_IN.get(host, host)
    return Listener(bound, f"http://{f'[{name}]' if ':' in name else name}:{bound.getsockname()[1]}")


async def run_until_stopped(
    services: Services,
    settings: Settings,
    site: Listener | None,
    metrics: Listener | None = None,
    *,
    works: bool = True,
) -> None:
    """On SIGINT or SIGTERM: claim nothing more, answer the requests under way, and settle what is in flight."""
    for remark in unread_variables():
        logger.warning(remark)
    await check_broker(settings)
    await _check_secret_key(services, settings, works)
    stop = _stop_on_signal(services)
    async with AsyncExitStack() as stack:
        if metrics is not None:
            from server.metrics import create_metrics_app

            await stack.enter_async_context(_serve(create_metrics_app(services), metrics))
            logger.info("Metrics are at %s/metrics", metrics.url)
        await stack.enter_async_context(run_jobs(services, settings.broker_url, works=works))
        if site is not None:
            from server.app import create_app  # a worker does without the GraphQL schema

            await stack.enter_async_context(_serve(AccessLog(create_app(services)), site))
        logger.info(f"Serving at {site.url}" if site else "Working")
        await stop.wait()
        logger.info("Stopping once the charges in flight are settled. A second signal stops at once.")


async def _check_secret_key(services: Services, settings: Settings, works: bool) -> None:
    """Under the wrong key, jobs would pause every organization and e-mail links that lead nowhere."""
    sealed = await sealed_secrets()
    if any(map(services.vault.can_decrypt, sealed.values())) if sealed else await matches_fingerprint(services.vault):
        await save_fingerprint(services.vault)
        return
    if not sealed:
        if works:
            raise Problem(describe_key_mismatch(settings))
        logger.error(describe_key_mismatch(settings))
        return
    trouble = f"The secret key in {settings.key_location} opens none of this database's secrets. Put the right one back"
    if works:
        raise Problem(f"{trouble}. If it is lost, run `retoma serve --no-worker` and connect the gateways again.")
    logger.error("%s or, if it is lost, connect the gateways again and rotate the webhook secrets.", trouble)


def _stop_on_signal(services: Services) -> asyncio.Event:
    stop = asyncio.Event()

    def begin_stopping() -> None:
        services.is_stopping = True
        stop.set()

    on_first_signal(begin_stopping)
    return stop


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """uvicorn would end the process before the jobs have drained."""
        return nullcontext()


@asynccontextmanager
async def _serve(app: ASGIApp, listener: Listener) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        ws_max_size=WEBSOCKET_MESSAGE_BYTES,
        timeout_graceful_shutdown=REQUEST_GRACE_SECONDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener.socket]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
