from tortoise import fields, migrations
from tortoise.migrations import operations as ops


class Migration(migrations.Migration):
    dependencies = [("retoma", "0003_late_looks")]

    operations = [
        ops.AddField("Organization", "restore_waits_since", fields.DatetimeField(null=True)),
        ops.AddField("Organization", "restore_wait_skipped_at", fields.DatetimeField(null=True)),
        ops.AddField("Organization", "restore_skipped_gateways", fields.JSONField(null=True)),
        ops.AddField("FoundPayment", "customer_reference", fields.TextField(null=True)),
        ops.AddField("FoundPayment", "told_customer_id", fields.TextField(null=True)),
        ops.AddField("FoundPayment", "payer_email", fields.TextField(null=True)),
        ops.AddField("FoundPayment", "other_payer_ids", fields.JSONField(null=True)),
    ]
