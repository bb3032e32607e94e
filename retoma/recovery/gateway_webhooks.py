"""A gateway's webhook is only a hint: what it speaks of is fetched, and settled like any other answer."""

from collections.abc import Mapping

from retoma.recovery.card_pages import collect_unattended
from retoma.recovery.external.stripe_sync import follow_hint
from retoma.recovery.pix_payments import read_hinted_code
from retoma.recovery.reconciler import reconcile_hinted
from retoma.rules.refusal import not_found
from retoma.services import Services
from retoma.store.lookup import load_organization


async def receive_webhook(
    services: Services, organization_id: str, gateway_name: str, body: bytes, headers: Mapping[str, str]
) -> None:
    """A GATEWAY_UNAVAILABLE refusal means that the gateway should send it again."""
    organization = await load_organization(organization_id)
    if gateway_name not in organization.gateway_secrets:
        raise not_found("organization")
    hint = services.gateways.line(organization, gateway_name).gateway.read_webhook(body, headers)
    if hint and (attempt_id := hint.charge_id or hint.pix_id):
        await services.restore_guard.verify_attempt(services, organization, gateway_name, attempt_id, hint.reference)
    if hint and hint.charge_id:
        await reconcile_hinted(services, organization, hint.charge_id, hint.reference)
    if hint and hint.pix_id:
        await read_hinted_code(services, organization, hint.pix_id)
    if hint and (hint.invoice_id or hint.subscription_id or hint.customer_id):
        await follow_hint(services, organization, hint)
    if hint and hint.setup_id:
        await collect_unattended(services, organization, hint.setup_id)
