"""What every measurement is handed: one database with its data, and ways to start Retoma on it."""

import asyncio
import http.client
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from retoma.services import Services
from retoma.store.models import Organization
from tests.support.processes import free_port


@dataclass
class Bench:
    services: Services
    settings: dict[str, str]  # RETOMA_ variables
    size: int
    seed: int
    baseline: dict[str, float]
    organization: Organization
    api_key: str
    figures: dict[str, str] = field(default_factory=dict)

    def report(self, work: str, figure: str) -> None:
        self.figures[work] = figure
        print(f"  {work}: {figure}", file=sys.stderr, flush=True)

    def environment(self, **more: str) -> dict[str, str]:
        return (
            {name: value for name, value in os.environ.items() if not name.startswith("RETOMA_")} | self.settings | more
        )

    async def worker(self, organization: Organization, **options: float) -> dict[str, Any]:
        given = json.dumps({"organization_id": organization.id, **options})
        command = (sys.executable, "-m", "benchmarks.worker", given)
        child = await asyncio.create_subprocess_exec(*command, env=self.environment(), stdout=subprocess.PIPE)
        return json.loads((await child.communicate())[0])

    @contextmanager
    def serve(self, *options: str, **settings: str) -> Iterator[Server]:
        port = free_port()
        command = [sys.executable, "-m", "server", "serve", "--port", str(port), *options]
        with running(command, port, "/healthz", self.environment(**settings)) as server:
            server.headers["Authorization"] = f"Bearer {self.api_key}"
            yield server


class Server:
    """A process, and one kept-alive connection to it."""

    def __init__(self, process_id: int, port: int, seconds_to_start: float) -> None:
        self.process_id, self.seconds_to_start = process_id, seconds_to_start
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        self.headers = {"Content-Type": "application/json"}

    def get(self, path: str) -> bytes:
        return self._ask("GET", path, None)

    def graphql(self, document: str, **variables: object) -> bytes:
        body = self._ask("POST", "/graphql", json.dumps({"query": document, "variables": variables}))
        if b'"message":' in body:
            raise RuntimeError(body[:500])
        return body

    def _ask(self, method: str, path: str, body: str | None) -> bytes:
        self.connection.request(method, path, body and body.encode(), self.headers)
        response = self.connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise RuntimeError(f"{response.status} from {path}: {content[:500]!r}")
        return content


@contextmanager
def running(command: list[str], port: int, path: str, environment: dict[str, str]) -> Iterator[Server]:
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as child:
        try:
            while not _answers(port, path):
                if child.poll() is not None or time.perf_counter() - started > 120:
                    raise RuntimeError(f"{command} did not start")
                time.sleep(0.02)
            yield Server(child.pid, port, time.perf_counter() - started)
        finally:
            child.terminate()


def _answers(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        return connection.getresponse().status < 500
    except OSError:
        return False
    finally:
        connection.close()


def elapsed_ms(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000


def median_ms(action: Callable[[], object], seconds: float = 0.4) -> float:
    """After one call to warm up, at least three, for about that long."""
    action()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds * 1000:
        times.append(elapsed_ms(action))
    return statistics.median(times)
