"""Connecting an organization to a real gateway."""

import re
from collections.abc import Mapping
from datetime import timedelta

from retoma.gateways.abilities import PixGateway, pix_order
from retoma.gateways.protocol import Gateway, Unknown
from retoma.gateways.registry import PAGARME, STRIPE, look_at_card
from retoma.rules.refusal import ErrorCode, Refusal, invalid
from retoma.rules.states import FaultKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import lock_organization
from retoma.store.models import Organization, PaymentMethod, PixCode
from retoma.store.transactions import atomic

_STRIPE_KEY = re.compile(r"[sr]k_(test|live)_\w{1,240}", re.ASCII)
_PAGARME_SECRET_KEY = re.compile(r"sk_(test_)?\w{1,240}", re.ASCII)
_PAGARME_PUBLIC_KEY = re.compile(r"pk_(test_)?\w{1,240}", re.ASCII)
_PAGARME_WEBHOOK_PASSWORD = re.compile(r"[!-~]{16,255}")
_STRIPE_WEBHOOK_SECRET = re.compile(r"[!-~]{1,255}")
_PIX_CHECKED_FOR = timedelta(days=1)  # past a code's expiry. Longer, and a closed account could never be replaced


def gateway_webhook_url(services: Services, organization: Organization, gateway: str) -> str:
    return f"{services.base_url}/webhooks/{gateway}/{organization.id}"


async def connect_stripe(
    services: Services,
    organization: Organization,
    secret_key: str,
    webhook_secret: str | None = None,
    *,
    takes_new_cards: bool | None = None,
) -> None:
    secret_key, webhook_secret = secret_key.strip(), (webhook_secret or "").strip() or None
    if not (key := _STRIPE_KEY.fullmatch(secret_key)):
        raise invalid("stripe.secret_key", "A Stripe secret key starts with sk_test_, sk_live_, rk_test_ or rk_live_.")
    if organization.is_sandbox and key[1] == "live":
        raise invalid("stripe.secret_key", "A sandbox takes only a test key, so that it can never move real money.")
    if webhook_secret and not _STRIPE_WEBHOOK_SECRET.fullmatch(webhook_secret):
        raise invalid("stripe.webhook_secret", "Give the endpoint's signing secret, which starts with whsec_.")
    keys = {"secret_key": secret_key, "webhook_secret": webhook_secret}
    await _connect(services, organization, STRIPE, keys, takes_new_cards)


async def connect_pagarme(
    services: Services,
    organization: Organization,
    secret_key: str,
    public_key: str,
    webhook_password: str | None = None,
    *,
    pix: bool | None = None,
    takes_new_cards: bool | None = None,
) -> None:
    password = (webhook_password or "").strip() or None
    if not (secret := _PAGARME_SECRET_KEY.fullmatch(secret_key.strip())):
        raise invalid("pagarme.secret_key", "A Pagar.me secret key starts with sk_, or with sk_test_ in test mode.")
    if organization.is_sandbox and not secret[1]:
        raise invalid("pagarme.secret_key", "A sandbox takes only a test key, so that it can never move real money.")
    if not (public := _PAGARME_PUBLIC_KEY.fullmatch(public_key.strip())) or public[1] != secret[1]:
        raise invalid("pagarme.public_key", "Give the public key of the same mode: pk_, or pk_test_ in test mode.")
    if password and not _PAGARME_WEBHOOK_PASSWORD.fullmatch(password):
        raise invalid("pagarme.webhook_password", "Use from 16 to 255 ASCII characters, with no spaces.")
    keys = {"secret_key": secret[0], "public_key": public[0], "webhook_password": password, "offers_pix": pix}
    await _connect(services, organization, PAGARME, keys, takes_new_cards)


async def _connect(
    services: Services, organization: Organization, name: str, given: Mapping[str, object], takes_new_cards: bool | None
) -> None:
    """Replacing a key changes nothing else: what is not given stays as it was."""
    earlier = {"offers_pix": True, **services.gateways.stored_keys(organization, name)}
    keys = {key: earlier.get(key) if value is None else value for key, value in given.items()}
    gateway = services.gateways.build(name, keys)
    try:
        fault = await gateway.check()
        if fault is not None and fault.kind is FaultKind.UNAUTHORIZED:
            raise invalid(f"{name}.secret_key", fault.detail)
        await _refuse_unless_it_sees_the_cards(organization, gateway)
        await _refuse_unless_it_sees_the_pix_codes(services, organization, gateway)
    finally:
        await gateway.close()
    await _save(services, organization.id, name, services.gateways.seal(keys), takes_new_cards)
    await services.restore_guard.verify_connection(services, organization.id)
    services.wake(organization.id)


async def _refuse_unless_it_sees_the_cards(organization: Organization, gateway: Gateway) -> None:
    """Under another account's key every saved card would be declined as closed, and its holder e-mailed."""
    newest = "organization_id = ? AND gateway = ? AND is_on_file AND blocked_code IS NULL ORDER BY id DESC LIMIT 5"
    cards = await rows.select(PaymentMethod, newest, organization.id, gateway.name)
    for card in cards:
        try:
            await look_at_card(gateway, card.token, card.customer_id, card.customer_reference)
        except Refusal as refusal:
            if refusal.code is ErrorCode.GATEWAY_UNAVAILABLE:
                raise
        else:
            return
    if cards:
        message = "That key cannot see the cards already saved. Give a key of the same account, or detach them first."
        raise invalid(f"{gateway.name}.secret_key", message)


async def _refuse_unless_it_sees_the_pix_codes(
    services: Services, organization: Organization, gateway: Gateway
) -> None:
    """Under another account's key a code's payment would never be found, and the card would be charged too."""
    newest = "organization_id = ? AND gateway = ? AND poll_at IS NOT NULL AND reference IS NOT NULL AND live_until > ?"
    since, now = services.real_now() - _PIX_CHECKED_FOR, services.now(organization)
    for code in await rows.select(PixCode, f"{newest} ORDER BY id DESC LIMIT 1", organization.id, gateway.name, since):
        if isinstance(gateway, PixGateway) and isinstance(await gateway.read_pix(pix_order(code, now)), Unknown):
            message = "That key cannot read a Pix code that may have been paid. Give a key of the same account."
            raise invalid(
                f"{gateway.name}.secret_key", f"{message} Or switch Pix off, and change accounts an hour later."
            )


@atomic
async def _save(services: Services, organization_id: str, name: str, sealed: str, takes_new_cards: bool | None) -> None:
    organization = await lock_organization(organization_id)
    if takes_new_cards is None:
        takes_new_cards = name not in organization.gateway_secrets
    if takes_new_cards or organization.gateway is None:
        organization.gateway = name
    await _have_it_read_after_a_restore(services, organization, name)
    organization.gateway_secrets = organization.gateway_secrets | {name: sealed}
    if organization.fault_probe_at is not None:
        # New keys may be the cure. If the fault was another gateway's, its next charge will show it again.
        organization.fault_gateway, organization.fault_probe_at = name, services.real_now()
    await rows.update([organization], ("gateway", "gateway_secrets", "fault_gateway", "fault_probe_at"))


async def _have_it_read_after_a_restore(services: Services, organization: Organization, name: str) -> None:
    """If the check has so far done without this gateway, it starts again from its first reading."""
    skipped = organization.restore_skipped_gateways or []
    if organization.restore_check_at is None or (name in organization.gateway_secrets and name not in skipped):
        return
    if organization.restore_waits_since is not None:
        organization.restore_check_at = services.real_now()
    organization.restore_waits_since = organization.restore_cursors = None
    organization.restore_skipped_gateways = [other for other in skipped if other != name]
    columns = ("restore_check_at", "restore_waits_since", "restore_cursors", "restore_skipped_gateways")
    await rows.update([organization], columns)
