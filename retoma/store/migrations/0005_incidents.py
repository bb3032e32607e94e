from tortoise import fields, migrations
from tortoise.migrations import operations as ops


class Migration(migrations.Migration):
    dependencies = [("retoma", "0004_restore_wait")]

    operations = [
        ops.AddField("Organization", "circuit_breakers", fields.JSONField(null=True)),
        ops.AddField("Organization", "circuit_probe_at", fields.DatetimeField(null=True)),
        ops.AddField("Subscription", "previous_prices", fields.JSONField(null=True)),
        ops.AddField("Subscription", "total_confirmed_at", fields.DatetimeField(null=True)),
        ops.AddField("Charge", "is_sampled", fields.BooleanField(default=False, db_default=False)),
        ops.AddField("Charge", "is_discounted", fields.BooleanField(default=False, db_default=False)),
        ops.AddField("Charge", "decline_held_at", fields.DatetimeField(null=True)),
        ops.AddField("Invoice", "overpaid_at", fields.DatetimeField(null=True)),
        ops.AddField("Recovery", "missed_last_step_at", fields.DatetimeField(null=True)),
        ops.AddField("Customer", "reported_details", fields.JSONField(null=True)),
        ops.AddField("Customer", "detail_edits", fields.JSONField(null=True)),
        ops.AddField("Subscription", "card_changed_at", fields.DatetimeField(null=True)),
        ops.AddField("EarlyClosure", "occurred_at", fields.DatetimeField(null=True)),
        ops.AddField("Subscription", "import_checksums", fields.TextField(null=True)),
        ops.AddField("Import", "correction_started_at", fields.DatetimeField(null=True)),
        ops.AddField("PaymentMethod", "replaced_card_ids", fields.JSONField(null=True)),
        ops.AddField("Charge", "is_attended", fields.BooleanField(null=True)),
        ops.AddField("CardSetup", "other_subscription_ids", fields.JSONField(null=True)),
        ops.AddField("Notification", "charge_id", fields.CharField(max_length=40, null=True)),
        ops.AddField("PixCode", "unpaid_at", fields.DatetimeField(null=True)),
        ops.AddField("Organization", "checkpoint_at", fields.DatetimeField(null=True)),
        ops.AddField("Organization", "checkpoint_gateways", fields.JSONField(null=True)),
        ops.AddField("Organization", "optional_gateways", fields.JSONField(null=True)),
        ops.AddField("Organization", "restore_noticed_at", fields.DatetimeField(null=True)),
        ops.AddField("Organization", "charge_withdrawn_at", fields.DatetimeField(null=True)),
        ops.AddField("Organization", "key_fingerprint", fields.TextField(null=True)),
        ops.RunSQL(
            [
                "CREATE INDEX charge_sample ON charge (organization_id, created_at, id) WHERE is_sampled",
                "CREATE INDEX recovery_missed_last_step ON recovery (organization_id, missed_last_step_at) WHERE missed_last_step_at IS NOT NULL",
            ]
        ),
    ]
