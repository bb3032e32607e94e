"""Finding one record by Retoma's id or by the merchant's own."""

from typing import Annotated

from strawberry import ID

from api.context import Info
from api.fields import about, shown
from retoma.billing.listing import Listing
from retoma.rules.refusal import invalid
from retoma.store.lookup import find
from retoma.store.models.base import Owned

Id = Annotated[ID, about("The record's id.")]
OptionalId = Annotated[ID | None, about("The record's id. Give this or `externalId`.")]
ExternalId = Annotated[str | None, about("Your own id for the record.")]
SEARCH = "Part of the customer's name or e-mail address, or their whole id or external id."
IDEMPOTENCY_KEY = "Makes the request safe to repeat: the same key and input give the first record again."


async def look_up[T](info: Info, model: type[Owned], record_id: str | None, external_id: str | None = None) -> T | None:
    """Another organization's record is null, like one that does not exist."""
    if (record_id is None) == (external_id is None):
        raise invalid("id", "Give either id or externalId.")
    if record_id is not None:
        return shown(await find(model, info.context.organization.id, record_id))
    return shown(await Listing(model, info.context.organization.id).with_external_id(external_id).first())
