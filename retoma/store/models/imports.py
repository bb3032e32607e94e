"""Files of subscriptions, and what a merchant should know of their rows."""

from tortoise import fields

from retoma.rules.states import FindingKind, ImportStatus
from retoma.store.models.base import Owned, belongs_to, choice, optional_text


class Import(Owned):
    prefix = "imp"
    file_name = fields.TextField()
    status = choice(ImportStatus)
    subscription_count = fields.IntField(default=0)
    bad_row_count = fields.IntField(default=0)
    activated_at = fields.DatetimeField(null=True)
    correction_started_at = fields.DatetimeField(null=True)  # set until a later file is fully applied to it

    class Meta:
        table = "subscription_import"


class ImportFinding(Owned):
    prefix = "fnd"
    source = belongs_to("Import")
    source_id: str
    kind = choice(FindingKind)
    line = fields.IntField(null=True)  # null for what activation found
    external_id = optional_text()
    column = optional_text()
    message = fields.TextField()

    class Meta:
        table = "import_finding"
