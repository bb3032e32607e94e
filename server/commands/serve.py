"""The long-running processes."""

from typing import Annotated

from cyclopts import Parameter, validators

from server.signals import exit_on_signal

LOOPBACK = "127.0.0.1"
Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))]


def serve(
    *,
    host: str = LOOPBACK,
    port: Port = 8000,
    no_worker: bool = False,
    metrics_host: str = LOOPBACK,
    metrics_port: Port | None = None,
) -> None:
    """Migrate the database, then serve the API and the pages, and run the jobs.

    Args:
        host: The address to listen on.
        port: The port to listen on. 0 takes a free one.
        no_worker: Leave the jobs to `retoma worker`.
        metrics_host: The address of the metrics port.
        metrics_port: Serve Prometheus metrics on this port.
    """
    exit_on_signal()
    from server.process import listen, run_until_stopped
    from server.wiring import run_with_services

    site = listen(host, port)
    metrics = None if metrics_port is None else listen(metrics_host, metrics_port)
    run_with_services(
        lambda services, settings: run_until_stopped(services, settings, site, metrics, works=not no_worker), site.url
    )


def worker(*, metrics_host: str = LOOPBACK, metrics_port: Port | None = None) -> None:
    """Run only the jobs: charges, look-ups and deliveries.

    Args:
        metrics_host: The address of the metrics port.
        metrics_port: Serve Prometheus metrics, /healthz and /readyz on this port.
    """
    exit_on_signal()
    from server.process import listen, run_until_stopped
    from server.wiring import run_with_services

    metrics = None if metrics_port is None else listen(metrics_host, metrics_port)
    run_with_services(lambda services, settings: run_until_stopped(services, settings, None, metrics))
