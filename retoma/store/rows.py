"""Prepared statements for the hot paths, where building a query with the ORM costs more than running it.

Conditions are constant SQL with `?` for a value and `IN ?` for a list of strings.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from functools import cache
from operator import itemgetter
from typing import Any

import orjson
from tortoise import fields

from retoma.store.database import is_postgres, reader, scanning, writer
from retoma.store.models.base import Record, by_id
from retoma.store.statements import (
    columns_of,
    in_dialect,
    insert_arrays,
    insert_row,
    select_from,
    update_arrays,
    update_row,
)

Converters = tuple[tuple[str, Callable[[Any], Any]], ...]

_ARRAY_LENGTH = 200  # an update searches its arrays for each row


async def select[R: Record](model: type[R], condition: str, *values: Any, lock: bool = False) -> list[R]:
    """With `lock`, the rows stay locked until the transaction ends. SQLite's writer holds every row anyway."""
    return await _select(model, condition, values, " FOR NO KEY UPDATE" if lock else "")


async def select_unlocked[R: Record](model: type[R], condition: str, *values: Any) -> list[R]:
    """Lock the matching rows that nobody else has locked."""
    return await _select(model, condition, values, " FOR NO KEY UPDATE SKIP LOCKED")


async def select_by_id[R: Record](model: type[R], ids: Iterable[str | None]) -> dict[str, R]:
    wanted = {record_id for record_id in ids if record_id is not None}
    return by_id(await select(model, "id IN ?", wanted)) if wanted else {}


async def query(sql: str, *values: Any) -> Sequence[Any]:
    """Raw rows. Read their instants with `instant`."""
    return (await reader().execute_query(*_prepared(sql, values)))[1]


async def scan(sql: str, *values: Any) -> Sequence[Any]:
    """A `query` that may take long."""
    with scanning():
        return await query(sql, *values)


async def execute(sql: str, *values: Any) -> list[dict[str, Any]]:
    """Write, and give what RETURNING returns."""
    return await writer().execute_query_dict(*_prepared(sql, values))


def instant(value: str | datetime) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


async def lock_names(names: Collection[str], *, shared: bool = False) -> None:
    """Lock things that have no row of their own, in a fixed order, until the transaction ends."""
    if names and is_postgres():
        keys = "SELECT DISTINCT hashtextextended(name, 0) AS key FROM unnest(?::text[]) name ORDER BY key"
        await query(f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}(key) FROM ({keys}) keys", names)


async def insert(records: Sequence[Record]) -> None:
    """All of one model."""
    if records:
        model = type(records[0])
        await _write(insert_row(model), insert_arrays(model), _values(records, columns_of(model)))


async def update(records: Sequence[Record], columns: tuple[str, ...]) -> None:
    if records:
        model = type(records[0])
        await _write(update_row(model, columns), update_arrays(model, columns), _values(records, (*columns, "id")))


async def _write(by_row: str, by_arrays: str, values: list[Any]) -> None:
    """PostgreSQL sets up a table's indexes and checks once a statement, which costs about as much as a row."""
    postgres = is_postgres()
    if postgres and len(values) > 1:
        parts = (values[start : start + _ARRAY_LENGTH] for start in range(0, len(values), _ARRAY_LENGTH))
        await writer().execute_many(by_arrays, [list(zip(*part, strict=True)) for part in parts])
    else:
        await writer().execute_many(in_dialect(by_row, postgres), values)


async def _select[R: Record](model: type[R], condition: str, values: Sequence[Any], locking: str) -> list[R]:
    postgres = is_postgres()
    columns, converters = columns_of(model), _readers(model, postgres)
    records = []
    for row in await query(f"{select_from(model)} WHERE {condition}{locking if postgres else ''}", *values):
        record = dict(zip(columns, row))  # noqa: B905
        for column, convert in converters:
            if (value := record[column]) is not None:
                record[column] = convert(value)
        records.append(model.from_values(record))
    return records


def _values(records: Sequence[Record], columns: tuple[str, ...]) -> list[Any]:
    json_columns = _json_columns(type(records[0])).intersection(columns)
    pick = itemgetter(*columns)
    if not json_columns:
        return [pick(record.__dict__) for record in records]
    return [
        pick(values | {name: orjson.dumps(values[name]).decode() for name in json_columns if values[name] is not None})
        for values in map(vars, records)
    ]


def _prepared(sql: str, values: Sequence[Any]) -> tuple[str, list[Any]]:
    postgres = is_postgres()
    as_list: Callable[[Any], Any] = list if postgres else lambda items: orjson.dumps(list(items)).decode()
    arguments = [as_list(v) if isinstance(v, Collection) and not isinstance(v, str) else v for v in values]
    return in_dialect(sql, postgres), arguments


@cache
def _json_columns(model: type[Record]) -> frozenset[str]:
    return frozenset(name for name in columns_of(model) if isinstance(model._meta.fields_map[name], fields.JSONField))


@cache
def _readers(model: type[Record], postgres: bool) -> Converters:
    readers: dict[str, Callable[[Any], Any]] = {}
    for column in columns_of(model):
        field = model._meta.fields_map[column]
        if enum := getattr(field, "enum_type", None):
            readers[column] = {member.value: member for member in enum}.__getitem__
        elif isinstance(field, fields.JSONField):
            readers[column] = orjson.loads
        elif isinstance(field, fields.DatetimeField) and not postgres:
            readers[column] = datetime.fromisoformat
        elif isinstance(field, fields.BooleanField) and not postgres:
            readers[column] = bool
    return tuple(readers.items())
