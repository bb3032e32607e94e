"""Prometheus metrics. They have a port of their own, so that no proxy rule has to hide them."""

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from retoma.recovery.queues import measure_queues
from retoma.services import Services
from server.health import NO_DATABASE, ask_database, health_routes

_GAUGES = {
    "backlog": "Subscriptions whose due work has not been taken yet.",
    "lateness_seconds": "How long ago the oldest of that work fell due.",
    "pending_charges": "Charges whose outcome is not known yet.",
    "pending_charge_age_seconds": "How long the oldest of them has been pending.",
    "outbox": "E-mails waiting to be sent.",
    "outbox_age_seconds": "How long the oldest of them has waited.",
    "faulted_organizations": "Organizations whose charging is paused by a gateway fault.",
}
_LATENCY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60)
MEASURING_SECONDS = 8  # Prometheus waits for 10


def create_metrics_app(services: Services) -> Starlette:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    gauges = {name: Gauge(f"retoma_{name}", meaning, registry=registry) for name, meaning in _GAUGES.items()}
    latency = Histogram(
        "retoma_gateway_seconds",
        "How long this process's charges took at the gateway.",
        ["gateway", "reply"],
        buckets=_LATENCY_BUCKETS,
        registry=registry,
    )
    services.time_charge = lambda gateway, reply, seconds: latency.labels(gateway, reply).observe(seconds)

    async def metrics(request: Request) -> Response:
        if (queues := await ask_database(measure_queues(services), MEASURING_SECONDS)) is None:
            return PlainTextResponse(NO_DATABASE, 503)
        for name, value in queues._asdict().items():
            gauges[name].set(value)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return Starlette(routes=[Route("/metrics", metrics), *health_routes(services)])
