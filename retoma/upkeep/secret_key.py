"""Changing the operator's secret key, and honouring the links that an earlier one signed."""

from datetime import datetime, timedelta
from typing import NamedTuple

from retoma.rules.lifecycle import EXPIRING_CARD_LINK_LIFETIME, LINK_LIFETIME
from retoma.rules.refusal import invalid
from retoma.store import rows
from retoma.store.models import Organization, RetiredKey, WebhookEndpoint
from retoma.store.transactions import atomic
from retoma.store.vault import Vault

_SLACK = timedelta(days=1)


class Rotation(NamedTuple):
    secret_count: int
    links_work_until: datetime | None


async def trust_retired_keys(vault: Vault, real_now: datetime) -> None:
    """At start. A process left with a retired key could read no secret, and would sign links that soon fail."""
    for key in await RetiredKey.all():
        if key.fingerprint == vault.fingerprint:
            raise invalid(
                None,
                "That secret key has been retired. Set RETOMA_SECRET_KEY to the new one or, "
                "if `retoma rotate-key` was interrupted, run it again.",
            )
        if key.secret and real_now < key.verifies_until and vault.can_decrypt(key.secret):
            vault.also_verify(vault.decrypt(key.secret), key.verifies_until)


async def sealed_secrets() -> dict[str, str]:
    """By what each one is."""
    sealed = {_secret_of(endpoint): endpoint.secret for endpoint in await WebhookEndpoint.all()}
    for organization in await Organization.all():
        sealed |= {_keys_of(organization, name): keys for name, keys in organization.gateway_secrets.items()}
    return sealed


async def matches_fingerprint(vault: Vault) -> bool:
    """The oldest organization decides: a later one may have been created by a command that had the wrong key."""
    oldest = await rows.query("SELECT key_fingerprint FROM organization ORDER BY id LIMIT 1")
    return not oldest or oldest[0][0] in (None, vault.fingerprint)


@atomic
async def save_fingerprint(vault: Vault) -> None:
    differs = "coalesce(key_fingerprint, '') <> ?"
    await rows.execute(f"UPDATE organization SET key_fingerprint = ? WHERE {differs}", *[vault.fingerprint] * 2)


@atomic
async def rotate_key(old_key: str, new_key: str, real_now: datetime, *, revoke_links: bool) -> Rotation:
    """All or nothing, and safe to repeat."""
    resealer, retired = _Resealer(Vault(old_key), Vault(new_key)), await RetiredKey.all()
    if old_key == new_key or any(key.fingerprint == resealer.new.fingerprint for key in retired):
        raise invalid(None, "The new secret key has been used before. Make a fresh one: `openssl rand -hex 32`.")
    organizations, endpoints = await Organization.all(), await WebhookEndpoint.all()
    for organization in organizations:
        sealed = organization.gateway_secrets.items()
        organization.gateway_secrets = {name: resealer(keys, _keys_of(organization, name)) for name, keys in sealed}
    for endpoint in endpoints:
        endpoint.secret = resealer(endpoint.secret, _secret_of(endpoint))
        previous = endpoint.secrets_in_grace(real_now).items()
        endpoint.previous_secrets = {new: until for old, until in previous if (new := resealer.if_readable(old))}
    if not (own := next((key for key in retired if key.fingerprint == resealer.old.fingerprint), None)):
        values = {"secret": resealer.new.encrypt(old_key), "verifies_until": await _last_link_expiry(real_now)}
        retired.append(own := RetiredKey.new(fingerprint=resealer.old.fingerprint, created_at=real_now, **values))
        await rows.insert([own])
    for key in retired:
        is_wanted = not revoke_links and real_now < key.verifies_until
        key.secret = resealer.if_readable(key.secret) if key.secret and is_wanted else None
    await rows.update(organizations, ("gateway_secrets",))
    await rows.update(endpoints, ("secret", "previous_secrets"))
    await rows.update(retired, ("secret",))
    await save_fingerprint(resealer.new)
    count = sum(len(item.gateway_secrets) for item in organizations) + len(endpoints)
    return Rotation(count, own.verifies_until if own.secret else None)


def _keys_of(organization: Organization, gateway: str) -> str:
    return f"{organization.id}'s {gateway} keys"


def _secret_of(endpoint: WebhookEndpoint) -> str:
    return f"the secret of {endpoint.id}"


class _Resealer(NamedTuple):
    old: Vault
    new: Vault

    def __call__(self, sealed: str, what: str) -> str:
        if resealed := self.if_readable(sealed):
            return resealed
        raise invalid(None, f"The current secret key cannot read {what}, so nothing was changed. Is it the right key?")

    def if_readable(self, sealed: str) -> str | None:
        if self.new.can_decrypt(sealed):
            return sealed
        return self.new.encrypt(self.old.decrypt(sealed)) if self.old.can_decrypt(sealed) else None


async def _last_link_expiry(real_now: datetime) -> datetime:
    """A link lasts a fixed time, or until its recovery's window ends."""
    [(window_ends_at,)] = await rows.query(
        """SELECT max(ends_at) FROM recovery JOIN organization ON organization.id = recovery.organization_id
        WHERE clock_at IS NULL"""
    )
    fixed = real_now + max(LINK_LIFETIME, EXPIRING_CARD_LINK_LIFETIME)
    return max(fixed, rows.instant(window_ends_at or fixed)) + _SLACK
