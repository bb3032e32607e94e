"""Collects a transaction's writes, so that a batch takes a few statements whatever its size."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from retoma.store import rows
from retoma.store.models import Event
from retoma.store.models.base import Record

_TAKE_POSITIONS = """
    INSERT INTO event_counter (organization_id, last_position) VALUES (?, ?)
    ON CONFLICT (organization_id) DO UPDATE SET last_position = event_counter.last_position + excluded.last_position
    RETURNING last_position"""


class Changes:
    def __init__(self) -> None:
        self._watched: dict[str, tuple[Record, dict[str, Any]]] = {}
        self._added: dict[type[Record], list[Any]] = defaultdict(list)
        self._removed: list[Record] = []

    def watch[R: Record](self, records: Iterable[R]) -> list[R]:
        """Whatever is assigned to these from now on is written by `flush`."""
        records = list(records)
        for record in records:
            self._watched[record.id] = (record, record.__dict__.copy())
        return records

    def unwatch(self, record: Record) -> None:
        del self._watched[record.id]

    def before[R: Record](self, record: R) -> R:
        return record.from_values(self._watched[record.id][1])

    def has_changed(self, record: Record) -> bool:
        return record.id in self._watched and record.__dict__ != self._watched[record.id][1]

    def add[R: Record](self, record: R) -> R:
        self._added[type(record)].append(record)
        return record

    def remove(self, record: Record) -> None:
        self._removed.append(record)

    async def flush(self) -> None:
        events = self._added.pop(Event, [])
        for record in self._removed:
            await record.delete()
        for model in sorted(self._added, key=_depth):
            await rows.insert(self._added[model])
        for (_, columns), records in self._updates().items():
            await rows.update(records, columns)
        await _append_events(events)

    def _updates(self) -> dict[tuple[type[Record], tuple[str, ...]], list[Record]]:
        updates = defaultdict(list)
        for record, before in self._watched.values():
            if (values := record.__dict__) != before:
                changed = tuple([name for name, old in before.items() if values[name] != old])
                updates[type(record), changed].append(record)
        return updates


async def _append_events(events: list[Event]) -> None:
    """Last in the transaction: the counter's row lock makes positions commit in order, and is held briefly."""
    if events:
        [counter] = await rows.execute(_TAKE_POSITIONS, events[0].organization_id, len(events))
        for position, event in enumerate(events, counter["last_position"] - len(events) + 1):
            event.position = position
        await rows.insert(events)


@cache
def _depth(model: type[Record]) -> int:
    """A row is inserted after the rows that it refers to."""
    parents = {model._meta.fields_map[name].related_model for name in model._meta.fk_fields}  # type: ignore[attr-defined]
    return 1 + max(map(_depth, parents - {model}), default=0)
