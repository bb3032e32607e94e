"""What the use cases need from the outside. The server builds one, and everything else is handed it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import inf
from time import monotonic
from typing import Protocol

from retoma.gateways.registry import Gateways
from retoma.rates import LocalRates, Rates
from retoma.rules.addresses import Network
from retoma.rules.letter import Renderer
from retoma.rules.refusal import Refusal
from retoma.store.models import Organization
from retoma.store.vault import Vault

API_REQUESTS_PER_MINUTE = 30_000
RETENTION_DAYS = 90
COURTEOUS_BATCH_SIZE = 12
COURTESY_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class SmtpServer:
    host: str
    port: int
    implicit_tls: bool = False  # otherwise STARTTLS, whenever the server offers it
    username: str | None = None
    password: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class MailSettings:
    smtp: SmtpServer | None = None
    sender: str | None = None
    sandbox_uses_smtp: bool = False


@dataclass(slots=True)
class Lane:
    """One organization's sweep, in this process."""

    is_claiming: bool = False
    in_flight: int = 0


class RestoreGuard(Protocol):
    """Detects a restore that was not announced. Call its coroutines outside any transaction."""

    def is_verified(self, organization: Organization) -> bool:
        """Whether this process has compared the database with all of the organization's gateways. No I/O."""

    async def verify(
        self, services: Services, organization: Organization, *, charge_id: str | None = None
    ) -> Refusal | None:
        """None if the database lacks no attempt and has the claim `charge_id`. Otherwise nothing may be charged."""

    async def verify_connection(self, services: Services, organization_id: str) -> None:
        """For a gateway that has just been connected. A long comparison continues after this returns."""

    async def verify_attempt(
        self, services: Services, organization: Organization, gateway: str, attempt_id: str, reference: str | None
    ) -> None:
        """For the charge or Pix code that a webhook names. Raises a `Refusal` if the gateway should send it again."""

    def record_sent(self, organization_id: str, charge_id: str) -> None:
        """The charge is never deleted, so its absence proves a restore."""

    async def record_withdrawal(self, organization_id: str, charge_id: str) -> None:
        """Call it before deleting a charge that the gateway may list as failed."""

    async def advance_checkpoint(self, services: Services, organization_id: str) -> None:
        """Verify, and shorten the period that the next process has to compare."""


def real_now() -> datetime:
    return datetime.now(UTC)


@dataclass(slots=True)
class Services:
    vault: Vault
    gateways: Gateways
    restore_guard: RestoreGuard
    render: Renderer
    mail: MailSettings
    public_url: str | None
    local_url: str  # stands in for the public URL, except in a live organization's e-mail
    wake: Callable[[str], None] = lambda organization_id: None  # "this organization may have work"
    time_charge: Callable[[str, str, float], None] = lambda gateway, reply, seconds: None
    real_now: Callable[[], datetime] = real_now
    webhook_networks: tuple[Network, ...] = ()  # private ones that webhooks may reach
    rates: Rates = field(default_factory=LocalRates)  # shared by all processes when there is a Redis
    api_requests_per_minute: int = API_REQUESTS_PER_MINUTE  # for each key
    retention: timedelta = timedelta(days=RETENTION_DAYS)  # of events and the like
    is_stopping: bool = False  # claim nothing more; what is in flight is still settled
    last_request_at: float = -inf  # monotonic
    lanes: dict[str, Lane] = field(default_factory=lambda: defaultdict(Lane))

    @property
    def base_url(self) -> str:
        return self.public_url or self.local_url

    def batch_size(self, usual: int) -> int:
        """A batch holds the event loop and SQLite's writer, so batches are small while this process serves people."""
        return min(usual, COURTEOUS_BATCH_SIZE) if monotonic() - self.last_request_at < COURTESY_SECONDS else usual

    async def is_blocked_by_restore_guard(self, organization: Organization) -> bool:
        """For work that goes on during a known restore, but not while an unknown one is possible."""
        return organization.restored_from is None and await self.restore_guard.verify(self, organization) is not None

    def now(self, organization: Organization) -> datetime:
        """Business time. Leases, rate limits and signatures use real time."""
        return organization.clock_at or self.real_now()
