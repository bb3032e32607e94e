"""Logs on standard error, as text or JSON lines, with no link token, key or e-mail address."""

import logging
import re
import sys
from datetime import UTC, datetime
from time import perf_counter

import orjson
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECRETS = [
    (re.compile(r"(?<=://)[^\s/]*@"), "[credentials]@"),
    (re.compile(r"(?<![\w.+%'-])[\w.+%'-]+(@|%40)[\w-]+(\.[\w-]+)+"), "[e-mail]"),
    (re.compile(r"(?<![\w.-])[\w.-]+\.[0-9a-f]{32}\b"), "[token]"),
    (re.compile(r"\b([a-z]{1,4}_(test|live)_|sk_|whsec_|(?i:bearer|basic) (?=\S{16}))[\w+/=*.-]+"), "[key]"),
    (re.compile(r"\b[0-9a-f]{48,}\b"), "[token]"),  # of a sign-in link or a session, or a generated secret key
]
_OUR_PACKAGES = ("retoma", "api", "portal", "dashboard", "jobs", "server")
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "color_message"}
_PROBES = ("/healthz", "/readyz")

access_logger = logging.getLogger("server.access")


def redact(text: str) -> str:
    """The second line of defence, for what others' exceptions quote. Retoma's own messages name only ids."""
    text = text.encode(errors="replace").decode()  # or orjson would fail, and logging would print the record as it is
    for pattern, stand_in in _SECRETS:
        text = pattern.sub(stand_in, text)
    return text


class Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        extra = {name: value for name, value in vars(record).items() if name not in _NOT_EXTRA}
        message, trace = record.getMessage(), self.formatException(record.exc_info) if record.exc_info else None
        if record.name != access_logger.name:  # which holds nothing that a client wrote
            extra = {name: v if isinstance(v, int | float) else redact(str(v)) for name, v in extra.items()}
            message, trace = redact(message), trace and redact(trace)
        if self._as_json:
            line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            return orjson.dumps(line | extra | ({"exception": trace} if trace else {})).decode()
        words = [time, f"{record.levelname:7}", message, *(f"{name}={value}" for name, value in extra.items())]
        return " ".join(words) + (f"\n{trace}" if trace else "")


def configure_logs(level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=as_json))
    # Libraries stay at warnings: below that they print URLs and the values of queries.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda *error: logging.getLogger("server").critical("Stopped by an error", exc_info=error)
    for package in _OUR_PACKAGES:
        logging.getLogger(package).setLevel(level.upper())


class AccessLog:
    """Logs the route that matched, `/pay/{token}`, and never the path or the query that was sent."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES or not access_logger.isEnabledFor(logging.INFO):
            return await self._app(scope, receive, send)
        started, status = perf_counter(), 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            ms = round((perf_counter() - started) * 1000, 1)
            request = {"method": scope["method"], "route": _route(scope), "status": status, "ms": ms}
            access_logger.info("request", extra=request)


def _route(scope: Scope) -> str:
    route = scope.get("route")
    return str(scope["root_path"] + (route.path if isinstance(route, Route) else "/*"))
