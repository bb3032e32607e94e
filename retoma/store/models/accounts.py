"""Organizations, their keys and their policies."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter
from tortoise import fields

from retoma.rules.circuit_breaker import CircuitBreaker
from retoma.rules.states import FaultKind, NotificationKind
from retoma.rules.steps import Pause
from retoma.rules.wording import Branding
from retoma.store.models.base import Owned, Record, choice, optional_choice, optional_json, optional_text

# `Organization.awaits_first_reading`, for a query.
AWAITS_FIRST_READING = "restored_from IS NOT NULL AND (restore_waits_since IS NULL OR restore_check_at IS NULL)"

_CIRCUIT_BREAKER = TypeAdapter(CircuitBreaker)


class Organization(Record):
    prefix = "org"
    name = fields.TextField()
    timezone = fields.TextField()
    locale = fields.TextField()
    is_sandbox = fields.BooleanField()
    has_sample_data = fields.BooleanField(default=False)
    policy_version = fields.IntField(default=1)  # in force, where no segment or experiment says otherwise
    has_routing = fields.BooleanField(default=False)  # any segment, or a running experiment
    timing_fit_at = fields.DatetimeField(null=True)  # the next fit; null while no policy has a learned schedule
    parent_id = fields.CharField(40, null=True)  # the platform that may act for it

    logo_url = optional_text()
    color = optional_text()
    reply_to = optional_text()

    clock_at = fields.DatetimeField(null=True)  # a sandbox's test clock; null follows real time
    clock_leased_until = fields.DatetimeField(null=True)  # real time; set while the clock is being advanced

    gateway = optional_text()  # the one that takes new cards
    gateway_secrets = fields.JSONField[dict[str, str]](default={})  # encrypted, by gateway

    paused_at = fields.DatetimeField(null=True)  # by the merchant
    fault_gateway = optional_text()
    fault_kind = optional_choice(FaultKind)
    fault_detail = optional_text()
    fault_since = fields.DatetimeField(null=True)
    fault_probe_at = fields.DatetimeField(null=True)  # real time
    circuit_breakers = optional_json(dict[str, dict[str, Any]])  # a serialized `CircuitBreaker` for each gateway
    circuit_probe_at = fields.DatetimeField(null=True)  # the earliest probe of an open one; null if all are closed

    # Set from the restoring of a backup until the gateways have been asked what was paid since.
    restored_from = fields.DatetimeField(null=True)  # real time; when the backup was taken
    restore_paused_at = fields.DatetimeField(null=True)
    restore_check_at = fields.DatetimeField(null=True)  # real time; null until a worker has noticed the restore
    restore_cursors = optional_json(dict[str, str | None])  # by gateway; null for one that has been read to the end
    restore_problem = optional_text()
    restore_waits_since = fields.DatetimeField(null=True)  # real time; when the first of two readings ended
    restore_wait_skipped_at = fields.DatetimeField(null=True)  # real time
    restore_skipped_gateways = optional_json(list[str])

    # For detecting a restore that was not announced. The times are on the clock of the ids.
    checkpoint_at = fields.DatetimeField(null=True)  # no charge or Pix code made before it is missing
    checkpoint_gateways = optional_json(list[str])  # those that `checkpoint_at` applies to
    optional_gateways = optional_json(list[str])  # charging goes on while these cannot be read
    restore_noticed_at = fields.DatetimeField(null=True)  # when the last reconciliation began
    charge_withdrawn_at = fields.DatetimeField(null=True)  # of the newest charge deleted after a gateway's fault

    key_fingerprint = optional_text()  # of the secret key that signs its links

    events_removed_through = fields.BigIntField(default=0)  # a position

    backlog_since = fields.DatetimeField(null=True)  # due work has been queued, without a break, since then
    backlog_seen_at = fields.DatetimeField(null=True)

    class Meta:
        table = "organization"

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def branding(self) -> Branding:
        return Branding(self.name, self.logo_url, self.color, self.reply_to)

    @property
    def restore_resumes_at(self) -> datetime | None:
        """Real time. When the last reading is due, once the first has ended."""
        return self.restore_waits_since and self.restore_check_at

    @property
    def awaits_first_reading(self) -> bool:
        return self.restored_from is not None and self.restore_resumes_at is None

    @property
    def pause(self) -> Pause | None:
        """Of any charging at all."""
        return self.pause_at(self.fault_gateway or next(iter(self.open_circuits), None))

    @property
    def reported_fault(self) -> tuple[FaultKind | None, str | None]:
        """The kind and detail to show. An open circuit is reported as a fault, unless there is another one."""
        if self.fault_kind is not None or not (circuits := self.open_circuits):
            return self.fault_kind, self.fault_detail
        detail = f"Most first attempts at {' and '.join(circuits)} were declined with a technical or generic code."
        return FaultKind.HIGH_DECLINE_RATE, detail

    @property
    def open_circuits(self) -> dict[str, CircuitBreaker]:
        """By gateway."""
        stored = self.circuit_breakers or {}
        return {gateway: self.get_circuit_breaker(gateway) for gateway in stored if stored[gateway]["opened_at"]}

    def get_circuit_breaker(self, gateway: str) -> CircuitBreaker:
        return _CIRCUIT_BREAKER.validate_python((self.circuit_breakers or {}).get(gateway, {}))

    def set_circuit_breaker(self, gateway: str, breaker: CircuitBreaker) -> None:
        serialized = _CIRCUIT_BREAKER.dump_python(breaker, mode="json")
        self.circuit_breakers = (self.circuit_breakers or {}) | {gateway: serialized}
        self.circuit_probe_at = min(filter(None, (item.probe_at for item in self.open_circuits.values())), default=None)

    def pause_at(self, gateway: str | None, *, is_probe: bool = False) -> Pause | None:
        """A fault or an open circuit holds its gateway's cards, and everyone if that gateway takes the new cards."""
        if self.paused_at is not None:
            return Pause(self.paused_at, by_merchant=True)
        since = self.restore_paused_at or (self.fault_since if self.fault_gateway in (gateway, self.gateway) else None)
        if since is None and self.circuit_probe_at is not None and not is_probe:
            circuits = self.open_circuits
            breaker = circuits.get(gateway or "") or circuits.get(self.gateway or "")
            since = breaker.opened_at if breaker else None
        return None if since is None else Pause(since, by_merchant=False)


class ApiKey(Owned):
    prefix = "key"
    name = fields.TextField()
    secret_hash = fields.CharField(64, unique=True)
    hint = fields.TextField()  # the secret's last characters
    scopes = fields.JSONField[list[str]]()
    last_used_at = fields.DatetimeField(null=True)
    expires_at = fields.DatetimeField(null=True)  # real time; set when it is rotated
    revoked_at = fields.DatetimeField(null=True)

    class Meta:
        table = "api_key"

    def works_at(self, real_now: datetime) -> bool:
        return self.revoked_at is None and (self.expires_at is None or real_now < self.expires_at)


class AllowedOrigin(Owned):
    """A website whose pages may call the API."""

    prefix = "ori"
    origin = fields.TextField()

    class Meta:
        table = "allowed_origin"


class AuditEntry(Owned):
    """`created_at` is real time."""

    prefix = "aud"
    actor_id = fields.TextField()
    actor_name = fields.TextField()
    action = fields.TextField()
    target_id = optional_text()
    changed_fields = fields.JSONField[list[str]]()

    class Meta:
        table = "audit_entry"


class IdempotencyKey(Owned):
    """The record that a key made. `created_at` is real time."""

    prefix = "idk"
    key = fields.CharField(255)  # its hash
    request_hash = fields.CharField(64)  # salted with the key itself
    record_id = fields.CharField(40)

    class Meta:
        table = "idempotency_key"
        unique_together = (("organization", "key"),)


class PolicyVersion(Owned):
    """Never changed once written."""

    prefix = "pol"
    version = fields.IntField()
    settings = fields.JSONField[dict[str, Any]]()

    class Meta:
        table = "policy_version"
        unique_together = (("organization", "version"),)


class EmailWording(Owned):
    prefix = "wrd"
    kind = choice(NotificationKind)
    language = fields.CharField(8)
    subject = fields.TextField()
    body = fields.TextField()

    class Meta:
        table = "email_wording"
        unique_together = (("organization", "kind", "language"),)
