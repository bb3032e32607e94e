from tortoise import fields, migrations
from tortoise.fields.base import OnDelete
from tortoise.migrations import operations as ops


class Migration(migrations.Migration):
    dependencies = [("retoma", "0002_indexes")]

    operations = [
        ops.CreateModel(
            name="LateLook",
            fields=[
                ("id", fields.CharField(primary_key=True, unique=True, db_index=True, max_length=40)),
                ("created_at", fields.DatetimeField(auto_now=False, auto_now_add=False)),
                (
                    "organization",
                    fields.ForeignKeyField(
                        "retoma.Organization",
                        source_field="organization_id",
                        db_constraint=True,
                        to_field="id",
                        related_name=False,
                        on_delete=OnDelete.RESTRICT,
                    ),
                ),
                ("gateway", fields.TextField(unique=False)),
                ("since", fields.DatetimeField(auto_now=False, auto_now_add=False)),
                ("until", fields.DatetimeField(auto_now=False, auto_now_add=False)),
                ("look_at", fields.DatetimeField(auto_now=False, auto_now_add=False)),
            ],
            options={
                "table": "late_look",
                "app": "retoma",
                "pk_attr": "id",
                "table_description": "A gateway whose payments are still to be read again, after the check of a restore.",
            },
            bases=["Owned"],
        )
    ]
