"""The fields about the payer that Pagar.me asks for. They go to it, and are not stored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from retoma.rules.payers import PayerDetails, parse_address, parse_phone
from retoma.rules.refusal import Refusal
from retoma.rules.tax_ids import parse_tax_id

_ADDRESS_FIELDS = ("street", "street_number", "district", "postal_code", "city", "state")


@dataclass(frozen=True, slots=True)
class TypedPayer:
    details: PayerDetails
    wrong_fields: list[str]


def read_payer_form[T](form: Mapping[str, str], *, with_address: bool = False) -> TypedPayer:
    """A field that the page did not show is left out."""
    wrong_fields: list[str] = []

    def read(parse: Callable[..., T], *names: str) -> T | None:
        try:
            return parse(*(form.get(name, "") for name in names))
        except Refusal as refusal:
            wrong_fields.append(refusal.field or names[0])
            return None

    details = PayerDetails(
        read(parse_tax_id, "tax_id") if "tax_id" in form else None,
        read(parse_phone, "phone") if "phone" in form else None,
        read(parse_address, *_ADDRESS_FIELDS) if with_address else None,
    )
    return TypedPayer(details, wrong_fields)
