"""What all tables share."""

from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

from tortoise import Model, fields

from retoma.store.ids import new_id


def belongs_to(model: str, *, null: bool = False) -> Any:
    """Always RESTRICT: SQLite rebuilds a table to alter it, which would cascade."""
    relation: Any = fields.ForeignKeyField
    return relation(f"retoma.{model}", related_name=False, on_delete=fields.RESTRICT, null=null)


def choice[E: Enum](enum: type[E]) -> fields.Field[E]:
    """With a fixed width and no description, a new member needs no migration."""
    return fields.CharEnumField(enum, description="", max_length=32)


def optional_choice[E: Enum](enum: type[E]) -> fields.Field[E | None]:
    return cast("fields.Field[E | None]", fields.CharEnumField(enum, description="", max_length=32, null=True))


def optional_text() -> fields.Field[str | None]:
    return cast("fields.Field[str | None]", fields.TextField(null=True))


def optional_json[T](shape: type[T]) -> fields.Field[T | None]:
    return fields.JSONField(null=True)


class Record(Model):
    prefix: ClassVar[str]
    id = fields.CharField(40, primary_key=True)
    created_at = fields.DatetimeField()

    # What Model.__init__ sets on each instance, for the records that `new` and `rows` build without it.
    _partial = False
    _saved_in_db = True
    _custom_generated_pk = True
    __setattr__ = object.__setattr__  # type: ignore[assignment]

    if TYPE_CHECKING:

        def __bool__(self) -> Literal[True]: ...

    class Meta:
        abstract = True

    @classmethod
    def new(cls, **values: Any) -> Self:
        """A record to insert with `Changes.add` or `rows.insert`. A tenth of the constructor's cost."""
        defaults = _defaults(cls)
        record = cls.from_values(defaults | {"id": new_id(cls.prefix)} | values)
        if len(record.__dict__) != len(defaults):
            raise TypeError(f"{cls.__name__} has no column {values.keys() - defaults.keys()}")
        return record

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> Self:
        record = object.__new__(cls)
        record.__dict__ = values
        return record


class Owned(Record):
    organization = belongs_to("Organization")
    organization_id: str

    class Meta:
        abstract = True


def by_id[R: Record](records: Iterable[R]) -> dict[str, R]:
    return {record.id: record for record in records}


@cache
def _defaults(model: type[Record]) -> dict[str, Any]:
    return {name: model._meta.fields_map[name].default for name in model._meta.fields_db_projection}
