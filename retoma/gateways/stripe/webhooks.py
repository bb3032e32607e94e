"""Verifies Stripe's webhooks, and tells what each is about."""

from collections.abc import Mapping

import stripe
from pydantic import ValidationError

from retoma.gateways.protocol import Hint
from retoma.gateways.stripe.objects import Event, EventKind
from retoma.rules.refusal import ErrorCode, Refusal, invalid

_TOLERANCE_SECONDS = 300
_INVOICE_FAILURES = ("invoice.payment_failed", "invoice.payment_action_required")
_BILLING_SUBJECTS = {
    **dict.fromkeys(_INVOICE_FAILURES, "invoice"),
    **dict.fromkeys(("invoice.paid", "invoice.voided", "invoice.marked_uncollectible", "invoice.updated"), "invoice"),
    **dict.fromkeys(("customer.subscription.updated", "customer.subscription.deleted"), "subscription"),
    "customer.updated": "customer",
}


def read_webhook(body: bytes, headers: Mapping[str, str], secret: str | None) -> Hint | None:
    _verify(body, headers, secret)
    try:
        kind = EventKind.model_validate_json(body).type
        if not kind.startswith("payment_intent.") and kind not in ("checkout.session.completed", *_BILLING_SUBJECTS):
            return None
        subject = Event.model_validate_json(body).data.object
    except ValidationError:
        raise invalid(None, "The webhook's body is not a Stripe snapshot event.") from None
    match _BILLING_SUBJECTS.get(kind):
        case "invoice":
            return Hint(invoice_id=subject.id, invoice_failed=kind in _INVOICE_FAILURES)
        case "subscription":
            return Hint(subscription_id=subject.id)
        case "customer":
            return Hint(customer_id=subject.id)
    # The same Stripe account also reports payments and pages that Retoma did not make.
    if kind == "checkout.session.completed":
        return Hint(setup_id=subject.tags.retoma_setup_id) if subject.tags.retoma_setup_id else None
    return Hint(subject.tags.retoma_charge_id, subject.id) if subject.tags.retoma_charge_id else None


def _verify(body: bytes, headers: Mapping[str, str], secret: str | None) -> None:
    if not secret:
        raise Refusal(ErrorCode.FORBIDDEN, "No Stripe webhook secret is set, so webhooks cannot be verified.")
    signature = next((value for name, value in headers.items() if name.lower() == "stripe-signature"), None)
    try:
        stripe.WebhookSignature.verify_header(body, signature, secret, _TOLERANCE_SECONDS)
    except stripe.SignatureVerificationError, UnicodeError, TypeError:  # TypeError: a header that is not ASCII
        # The SDK's own message can give away the end of the secret.
        raise Refusal(ErrorCode.FORBIDDEN, "The Stripe-Signature header is missing, wrong or too old.") from None
