"""Blocks and logs connections and name resolution beyond loopback: every provider's default URL is its real host.

The allowed networks and the log's path are environment variables, so child processes share them. Those processes load
this file through `sitecustomize.py`, so it imports nothing from the project.
"""

import _socket
import inspect
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path

ALLOWED_VARIABLE = "TEST_ALLOWED_NETWORKS"
LOG_VARIABLE = "TEST_NETWORK_LOG"
LOOPBACK = "127.0.0.0/8,::1/128"
UNRESTRICTED = "*"


class BlockedConnectionError(OSError):
    """An OSError, so that the code under test cleans up as after any failed connection."""


def parse_address(host: str) -> IPv4Address | IPv6Address | None:
    """Return None for a host name. Accepts the short IPv4 forms that the resolver does, such as 127.1."""
    with suppress(ValueError):
        address = ip_address(host)
        return getattr(address, "ipv4_mapped", None) or address
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def is_connection_allowed(host: str, networks: str) -> bool:
    """`networks` is a comma-separated list in CIDR notation, or UNRESTRICTED."""
    if networks == UNRESTRICTED:
        return True
    address = parse_address("127.0.0.1" if host.lower() == "localhost" else host)
    return address is not None and any(address in ip_network(network) for network in networks.split(",") if network)


def is_resolution_allowed(host: str, networks: str) -> bool:
    """Resolving an empty or numeric host sends no query."""
    return not host or parse_address(host) is not None or is_connection_allowed(host, networks)


def get_allowed_networks() -> str:
    return os.environ.get(ALLOWED_VARIABLE, LOOPBACK)


def record_violation(description: str) -> None:
    with Path(os.environ[LOG_VARIABLE]).open("a") as log:
        log.write(f"{description} (process {os.getpid()}, allowed: {get_allowed_networks()})\n")


def pop_violations() -> list[str]:
    """Return what this process and its children have logged since the previous call."""
    path = Path(os.environ[LOG_VARIABLE])
    if violations := path.read_text().splitlines():
        path.write_text("")
    return violations


@contextmanager
def set_environment(values: dict[str, str]) -> Iterator[None]:
    previous = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def guard_network() -> Iterator[None]:
    """Guard this process and the Python processes that it starts. Read the result with `pop_violations`."""
    install_guard()
    search_path = os.pathsep.join(filter(None, (str(Path(__file__).parent), os.environ.get("PYTHONPATH"))))
    with (
        tempfile.NamedTemporaryFile(prefix="retoma-network-") as log,
        set_environment({LOG_VARIABLE: log.name, "PYTHONPATH": search_path}),
    ):
        yield


@contextmanager
def exit_on_violation() -> Iterator[None]:
    """Guard a command-line runner: any violation makes its exit status 1."""
    with guard_network():
        try:
            yield
        finally:
            if violations := pop_violations():
                sys.exit("\n".join(violations))


@cache
def install_guard() -> None:
    """uvloop resolves and connects in C, so its loop is patched in addition to the socket module."""
    import urllib.request

    import uvloop

    for name in ("connect", "connect_ex"):
        _add_check(socket.socket, name, _check_socket)
    _add_check(socket.socket, "sendto", lambda sock, *arguments: _check_socket(sock, arguments[-1]))
    _add_check(socket.socket, "sendmsg", lambda sock, *arguments: _check_socket(sock, (*arguments, *[None] * 4)[3]))
    _add_check(_socket, "getaddrinfo", _check_resolution)
    for name in ("gethostbyname", "gethostbyname_ex"):
        _add_check(socket, name, _check_resolution)
    _add_check(socket, "gethostbyaddr", _check_reverse_resolution)
    _add_check(socket, "getnameinfo", lambda address, flags: _check_connection(address[0]))

    loop = uvloop.Loop
    _add_check(loop, "getaddrinfo", lambda _, host, *rest, **options: _check_resolution(host))
    _add_check(loop, "getnameinfo", lambda _, sockaddr, flags=0: _check_connection(sockaddr[0]))
    _add_check(loop, "sock_connect", lambda _, sock, address: _check_socket(sock, address))
    _add_check(loop, "create_connection", lambda _, protocol_factory, host=None, *a, **k: _check_connection(host))
    _add_check(loop, "create_datagram_endpoint", _check_datagram_endpoint)

    # A proxy on loopback would forward requests to any host.
    read_proxies = urllib.request.getproxies
    urllib.request.getproxies = lambda: {} if _is_active() else read_proxies()
    for module in ("httpx._utils", "requests.utils"):
        if module in sys.modules:
            sys.modules[module].getproxies = urllib.request.getproxies


def _is_active() -> bool:
    return LOG_VARIABLE in os.environ and get_allowed_networks() != UNRESTRICTED


def _add_check(owner: object, name: str, check: Callable[..., None]) -> None:
    original = getattr(owner, name)

    def call(*arguments, **options):
        if _is_active():
            check(*arguments, **options)
        return original(*arguments, **options)

    async def call_async(*arguments, **options):
        return await call(*arguments, **options)

    setattr(owner, name, wraps(original)(call_async if inspect.iscoroutinefunction(original) else call))


def _check_host(action: str, host: str | bytes | None, is_allowed: Callable[[str, str], bool]) -> None:
    if host is not None and not is_allowed(name := os.fsdecode(host), get_allowed_networks()):
        record_violation(description := f"Blocked {action} {name}")
        raise BlockedConnectionError(description)


def _check_connection(host: str | bytes | None) -> None:
    _check_host("a connection to", host, is_connection_allowed)


def _check_resolution(host: str | bytes | None, *_: object) -> None:
    _check_host("the resolution of", host, is_resolution_allowed)


def _check_reverse_resolution(host: str) -> None:
    """Mail libraries call `getfqdn`, which falls back to the machine's own name without a query."""
    if host != socket.gethostname():
        _check_connection(host)
    raise socket.herror(f"Reverse resolution of {host} is disabled in tests.")


def _check_socket(sock: socket.socket, address: tuple | None) -> None:
    if address is not None and sock.family in (socket.AF_INET, socket.AF_INET6):
        _check_connection(address[0])


def _check_datagram_endpoint(loop, protocol_factory, local_addr=None, remote_addr=None, **options) -> None:
    if isinstance(remote_addr, tuple):
        _check_connection(remote_addr[0])
