"""Stripe's export omits optional columns, and with them terms that change what a subscription is billed."""

from collections.abc import Collection, Mapping
from typing import Any

from retoma.rules.refusal import invalid


def require_exported_terms(
    subscription: Mapping[str, Any], customer: Mapping[str, Any], missing_columns: Collection[str]
) -> None:
    """Raise if the subscription has a value for one of `missing_columns`."""
    items = subscription["items"]["data"]
    item_tax_rates = (rate for item in items for rate in item.get("tax_rates") or ())
    tax_rates = [*(subscription.get("default_tax_rates") or ()), *item_tax_rates]
    has_automatic_tax = (subscription.get("automatic_tax") or {}).get("enabled")
    is_set_by_column = {
        "Coupon": any(each.get("discounts") or each.get("discount") for each in (subscription, customer, *items)),
        "Tax Percent": has_automatic_tax or any(not rate.get("inclusive") for rate in tax_rates),
    }
    if subscription["status"] != "canceled":  # otherwise these may be how the merchant stopped Stripe's billing
        is_set_by_column |= {
            "Cancel At Period End": subscription.get("cancel_at_period_end"),
            "Cancel At": subscription.get("cancel_at") and not subscription.get("cancel_at_period_end"),
            "Pause Collection": subscription.get("pause_collection"),
        }
    for column in missing_columns:
        if is_set_by_column.get(column):
            raise invalid("token", f"At Stripe it has a value for {column!r}, a column that the file lacks. Add it.")
