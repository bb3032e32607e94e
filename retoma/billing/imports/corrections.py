"""A later file corrects subscriptions that have not been activated.

Each stores a checksum of every part of its row. Only the parts that changed between the two files are applied, so
importing the same file again preserves what the merchant has edited since.
"""

from datetime import datetime
from zlib import crc32

from retoma.store.models import Customer, Subscription

_COLUMNS_BY_FIELD = {
    "amount": ("amount_minor", "currency"),
    "interval": ("interval", "interval_count"),
    "status": ("status",),
    "ends_at": ("ends_at",),
    "next_billing_at": ("anchor_at", "trial_ends_at"),
    "description": ("description",),
}
CUSTOMER_COLUMNS = ("name", "email", "tax_id", "locale", "external_id", "gateway_customer_id")
_FIELDS = (*_COLUMNS_BY_FIELD, "email", "card_token")  # `email` stands for all of the customer's columns


def compute_checksums(subscription: Subscription, customer: Customer, token: str | None) -> str:
    values = vars(subscription)
    if not subscription.status.is_live and subscription.anchor_at == subscription.created_at:  # the row had no date
        values = values | {"anchor_at": None}
    parts = [[values[column] for column in columns] for columns in _COLUMNS_BY_FIELD.values()]
    parts += [[vars(customer)[column] for column in CUSTOMER_COLUMNS], [token]]
    return " ".join([f"{crc32('\0'.join(map(_serialize, part)).encode(errors='replace')):x}" for part in parts])


def _serialize(value: object) -> str:
    return str(value.timestamp() if isinstance(value, datetime) else value)


def list_changed_fields(previous_checksums: str, checksums: str) -> list[str]:
    pairs = zip(_FIELDS, previous_checksums.split(), checksums.split(), strict=True)
    return [field for field, previous, current in pairs if previous != current]


def apply_changed_fields(stored: Subscription, corrected: Subscription, fields: list[str]) -> None:
    for field in fields:
        vars(stored).update({column: vars(corrected)[column] for column in _COLUMNS_BY_FIELD.get(field, ())})
    if "status" in fields or "next_billing_at" in fields:
        stored.next_period_at = stored.anchor_at if stored.status.is_live else None
    stored.import_checksums = corrected.import_checksums
