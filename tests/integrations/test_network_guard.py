"""The suite's own network guard. The wiring tests narrow the allowed networks, and target only their own server."""

import asyncio
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import uvloop

from tests.support import network_guard
from tests.support.network_guard import (
    ALLOWED_VARIABLE,
    LOOPBACK,
    BlockedConnectionError,
    is_connection_allowed,
    is_resolution_allowed,
    pop_violations,
)

ROOT = Path(__file__).parents[2]
BLOCKED_HOST = "127.0.0.2"
BLOCKED_CONNECTION = f"Blocked a connection to {BLOCKED_HOST}"
LOOP_FACTORIES = {"asyncio": asyncio.SelectorEventLoop, "uvloop": uvloop.new_event_loop}


@pytest.fixture
def blocked_address(monkeypatch):
    """The address of a listening server outside the allowed networks. Teardown asserts that nothing connected."""
    monkeypatch.setenv(ALLOWED_VARIABLE, "127.0.0.1/32")
    with socket.create_server((BLOCKED_HOST, 0)) as server:
        yield server.getsockname()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def pop_descriptions():
    return {violation.partition(" (")[0] for violation in pop_violations()}


def run_on_loop(loop_name, call):
    loop = LOOP_FACTORIES[loop_name]()
    try:
        loop.run_until_complete(call(loop))
    finally:
        loop.close()


@pytest.mark.parametrize(
    ("host", "may_connect", "may_resolve"),
    [
        *((host, True, True) for host in ("127.0.0.1", "127.9.9.9", "127.1", "::1", "::ffff:127.0.0.1", "LocalHost")),
        *((host, False, True) for host in ("192.0.2.1", "10.0.0.1", "2001:db8::1", "::ffff:192.0.2.1", "0.0.0.0", "")),
        *((host, False, False) for host in ("api.example.com", "localhost.example.com", "127.0.0.1.example.com")),
    ],
)
def test_only_loopback_is_allowed(host, may_connect, may_resolve):
    assert (is_connection_allowed(host, LOOPBACK), is_resolution_allowed(host, LOOPBACK)) == (may_connect, may_resolve)


def test_blocking_socket_is_blocked(blocked_address):
    with pytest.raises(BlockedConnectionError):
        socket.create_connection(blocked_address)
    assert pop_descriptions() == {BLOCKED_CONNECTION}


@pytest.mark.parametrize("loop_name", LOOP_FACTORIES)
def test_event_loop_connection_is_blocked(blocked_address, loop_name):
    with pytest.raises(BlockedConnectionError):
        run_on_loop(loop_name, lambda loop: loop.create_connection(asyncio.Protocol, *blocked_address))
    assert pop_descriptions() == {BLOCKED_CONNECTION}


@pytest.mark.parametrize("loop_name", LOOP_FACTORIES)
def test_name_resolution_is_blocked(monkeypatch, loop_name):
    monkeypatch.setenv(ALLOWED_VARIABLE, f"{BLOCKED_HOST}/32")
    with pytest.raises(BlockedConnectionError):
        run_on_loop(loop_name, lambda loop: loop.getaddrinfo("localhost", 80))
    assert pop_descriptions() == {"Blocked the resolution of localhost"}


def test_proxy_variable_does_not_bypass_the_guard(monkeypatch, blocked_address):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with pytest.raises(httpx.ConnectError):
            httpx.get("http://{}:{}".format(*blocked_address), timeout=1)
    assert pop_descriptions() == {BLOCKED_CONNECTION}


async def test_retoma_subprocess_is_blocked(retoma, blocked_address):
    await retoma.run("doctor", smtp_url="smtp://{}:{}".format(*blocked_address), mail_from="shop@example.com")
    assert pop_descriptions() == {BLOCKED_CONNECTION}


async def test_chromium_page_is_blocked(page, blocked_address):
    with pytest.raises(Exception, match="ERR_NAME_NOT_RESOLVED"):
        await page.goto("http://{}:{}".format(*blocked_address))
    assert pop_descriptions() == {BLOCKED_CONNECTION}


def test_runner_exits_with_an_error_after_a_caught_exception(blocked_address):
    script = f"""
import contextlib, socket, sys
from {network_guard.__name__} import exit_on_violation
with exit_on_violation():
    with contextlib.suppress(OSError):
        socket.create_connection({blocked_address})
    sys.exit(0)"""
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr.partition(" (")[0]) == (1, BLOCKED_CONNECTION)


def test_caught_exception_fails_the_test_except_in_the_live_directory(monkeypatch, tmp_path):
    monkeypatch.setenv(ALLOWED_VARIABLE, "127.0.0.1/32")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "tests/live").mkdir(parents=True)
    with socket.create_server((BLOCKED_HOST, 0)) as server:
        source = f"""
import contextlib, socket
def test_connect():
    with contextlib.suppress(OSError):
        socket.create_connection({server.getsockname()}).close()"""
        for name in ("tests/test_guarded.py", "tests/live/test_exempt.py"):
            (tmp_path / name).write_text(source)
        options = ["-p", f"{network_guard.__name__}.plugin", "-rA", f"--rootdir={tmp_path}", tmp_path]
        result = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=ROOT, capture_output=True, text=True)
    summary = [line.split() for line in result.stdout.splitlines() if line.startswith(("PASSED", "FAILED"))]
    outcomes = {Path(words[1].partition("::")[0]).name: words[0] for words in summary}
    assert outcomes == {"test_guarded.py": "FAILED", "test_exempt.py": "PASSED"}
