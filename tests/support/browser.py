"""The machine's own Chromium, driven by Playwright."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
from playwright.async_api import Browser, BrowserContext, async_playwright

from tests.support.network_guard import get_allowed_networks, is_connection_allowed, record_violation

PHONE = {"width": 390, "height": 844}
# The resolver rules also apply to numeric hosts, redirects and Chromium's own background requests.
_LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]


@asynccontextmanager
async def open_chromium() -> AsyncIterator[Browser]:
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if found is None:
        pytest.skip("Chromium is not installed")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=found, args=_LOOPBACK_ONLY) as browser,
    ):
        yield browser


def record_blocked_requests(context: BrowserContext) -> None:
    """Chromium blocks them. Recording them fails the test."""

    def check_request(request) -> None:
        url = urlsplit(request.url)
        is_remote = url.scheme in ("http", "https", "ws", "wss")
        if is_remote and not is_connection_allowed(url.hostname, get_allowed_networks()):
            record_violation(f"Blocked a connection to {url.hostname}")

    context.on("request", check_request)
    context.on("page", lambda page: page.on("websocket", check_request))
