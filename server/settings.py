"""The operator's settings, read from RETOMA_* environment variables."""

import os
import secrets
from contextlib import suppress
from difflib import get_close_matches
from email.utils import parseaddr
from ipaddress import ip_network
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from retoma.rules.addresses import Network
from retoma.services import API_REQUESTS_PER_MINUTE, RETENTION_DAYS, MailSettings, SmtpServer
from server.problem import Problem

SHORTEST_SECRET = 32
_SMTP_PORTS = {"smtp": 25, "smtps": 465}


def _url(*schemes: str, example: str) -> AfterValidator:
    def check(url: str) -> str:
        try:
            parts = urlsplit(url)
            is_cut_short = "@" in parts.path + parts.query + parts.fragment  # the rest would be shown as a path
            is_valid = not is_cut_short and parts.scheme in schemes and parts.port != 0 and bool(parts.hostname)
        except ValueError:
            is_valid = False
        if not is_valid or "://" not in url or any(character.isspace() for character in url):
            advice = ", with its user and password percent-encoded" if "@" in url and "@" in example else ""
            raise ValueError(f"must be a URL such as {example}{advice}")  # never echoed: it may hold a password
        return url

    return AfterValidator(check)


def _origin(url: str) -> str:
    parts = urlsplit(url)
    if parts.path.strip("/") or parts.query or parts.fragment or parts.username:
        raise ValueError("must have only a scheme, a host and a port, such as https://billing.example.com")
    return f"{parts.scheme}://{parts.netloc}"


def _database(url: str) -> str:
    if url.startswith("sqlite://") and url.removeprefix("sqlite://") not in ("", ":memory:"):
        return url
    return check_postgres_url(url)


def check_postgres_url(url: str) -> str:
    _url("postgres", "postgresql", example="postgres://user:password@host/retoma").func(url)  # type: ignore[call-arg]
    for name, value in parse_qsl(urlsplit(url).query):
        if name.startswith("ssl"):  # Tortoise fails on libpq's options, and reads even ssl=false as true
            raise ValueError("takes no TLS options: set PGSSLMODE, and PGSSLROOTCERT if need be, in the environment")
        if name == "maxsize" and not value.isdecimal():
            raise ValueError("must give maxsize as a number")
    return url


def _redis(url: str) -> str:
    from redis.asyncio.connection import parse_url

    if "db" not in parse_url(url) and urlsplit(url).path.strip("/"):  # the client would quietly take database 0
        raise ValueError("must give its database as a number, such as redis://host:6379/0")
    return url


def _sender(text: str) -> str:
    local, _, domain = parseaddr(text)[1].rpartition("@")
    if not (local and domain and f"{local}{domain}".isascii() and text.isprintable()):
        raise ValueError("must be an e-mail address such as billing@example.com")
    return text


def _secret(text: str) -> str:
    if len(text) < SHORTEST_SECRET:
        raise ValueError(f"must have at least {SHORTEST_SECRET} characters: `openssl rand -hex 32` makes one")
    return text


def _networks(text: str) -> tuple[Network, ...]:
    try:
        return tuple(ip_network(part.strip()) for part in text.split(",")) if text else ()
    except ValueError as error:
        raise ValueError(f"must list networks such as 127.0.0.1/32,10.1.0.0/16: {error}") from None


HttpUrl = Annotated[str, _url("http", "https", example="https://billing.example.com")]
BrokerUrl = Annotated[str, _url("redis", "rediss", example="redis://:password@host:6379/0"), AfterValidator(_redis)]
SmtpUrl = Annotated[str, _url(*_SMTP_PORTS, example="smtp://user:password@host:587")]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RETOMA_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("retoma-data")
    database_url: Annotated[str, AfterValidator(_database)] | None = Field(None, repr=False)
    broker_url: BrokerUrl | None = Field(None, repr=False)
    secret_key: Annotated[str, AfterValidator(_secret)] | None = Field(None, repr=False)
    new_secret_key: Annotated[str, AfterValidator(_secret)] | None = Field(None, repr=False)  # for rotate-key
    public_url: Annotated[HttpUrl, AfterValidator(_origin)] | None = None

    smtp_url: SmtpUrl | None = Field(None, repr=False)
    mail_from: Annotated[str, AfterValidator(_sender)] | None = None
    sandbox_mail: Literal["inbox", "smtp"] = "inbox"

    stripe_api_url: HttpUrl | None = None
    pagarme_api_url: HttpUrl | None = None

    api_requests_per_minute: int = Field(API_REQUESTS_PER_MINUTE, ge=1)
    retention_days: int = Field(RETENTION_DAYS, ge=30, le=36_500)

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    webhook_allow: Annotated[tuple[Network, ...], NoDecode, BeforeValidator(_networks)] = ()

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.uses_postgres and self.secret_key is None:
            raise ValueError("RETOMA_SECRET_KEY is required with PostgreSQL, and must be the same in every process")
        if self.sandbox_mail == "smtp" and self.smtp_url is None:
            raise ValueError("RETOMA_SMTP_URL is required with RETOMA_SANDBOX_MAIL=smtp")
        if self.smtp_url is not None and self.mail_from is None:
            raise ValueError("RETOMA_MAIL_FROM is required with RETOMA_SMTP_URL")
        return self

    @property
    def database(self) -> str:
        return self.database_url or f"sqlite://{self.data_dir.absolute() / 'retoma.sqlite3'}"

    @property
    def uses_postgres(self) -> bool:
        return not self.database.startswith("sqlite://")

    @property
    def sqlite_file(self) -> Path | None:
        return None if self.uses_postgres else Path(self.database.removeprefix("sqlite://"))

    @property
    def key_file(self) -> Path:
        return self.data_dir / "secret.key"

    @property
    def key_location(self) -> str:
        return "RETOMA_SECRET_KEY" if self.secret_key else str(self.key_file)

    @property
    def mail(self) -> MailSettings:
        smtp = None if self.smtp_url is None else _smtp_server(self.smtp_url)
        return MailSettings(smtp, self.mail_from, sandbox_uses_smtp=self.sandbox_mail == "smtp")

    def secret(self) -> str:
        """The operator's key, or else one generated once and kept in the data directory."""
        if self.secret_key is not None:
            return self.secret_key
        path = self.key_file
        if not path.exists():
            write_once(path, secrets.token_hex(32))
        if len(secret := path.read_text().strip()) < SHORTEST_SECRET:
            raise Problem(f"{path} does not hold a secret key. Restore it from a backup, or set RETOMA_SECRET_KEY.")
        return secret


def load_settings(**overrides: Any) -> Settings:
    try:
        return Settings(**overrides)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            name = f"RETOMA_{fault['loc'][0]} ".upper() if fault["loc"] else ""
            faults.append(name + fault["msg"].removeprefix("Value error, ").replace("Input should", "must"))
        raise Problem("; ".join(faults) + ".") from None


def unread_variables() -> list[str]:
    """A sentence for each. They are not refused: Kubernetes and API clients set RETOMA_* variables of their own."""
    known, remarks = [name.upper() for name in (*Settings.model_fields, "target_database_url")], []
    for variable in sorted(os.environ):
        if variable.startswith("RETOMA_") and (name := variable.upper().removeprefix("RETOMA_")) not in known:
            guess = "".join(f" Did you mean RETOMA_{close}?" for close in get_close_matches(name, known, 1, 0.8))
            remarks.append(f"{variable} is not a setting, and is ignored.{guess}")
    return remarks


def _smtp_server(url: str) -> SmtpServer:
    parts = urlsplit(url)
    return SmtpServer(
        host=parts.hostname or "",
        port=parts.port or _SMTP_PORTS[parts.scheme],
        implicit_tls=parts.scheme == "smtps",
        username=parts.username and unquote(parts.username),
        password=parts.password and unquote(parts.password),
    )


def write_once(path: Path, text: str) -> None:
    """Linking a finished file into place lets exactly one of several starting processes win."""
    with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):  # readable by its owner only
        draft.write(text + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        path.hardlink_to(draft.name)
