"""Taking turns at work that is polled for, so that no two workers ask about the same thing."""

from collections.abc import Callable
from datetime import datetime

from retoma.store import rows
from retoma.store.models.base import Record
from retoma.store.transactions import atomic


@atomic
async def lease_due[R: Record](
    model: type[R],
    organization_id: str,
    column: str,
    now: datetime,
    limit: int,
    next_turn: Callable[[R], datetime | None],
    condition: str = "TRUE",
) -> list[R]:
    """The rows whose time in `column` has come. Their next turn is booked now, so it comes even if this worker dies."""
    due = f"{condition} AND organization_id = ? AND {column} <= ? ORDER BY {column} LIMIT {limit}"
    records = await rows.select_unlocked(model, due, organization_id, now)
    for record in records:
        setattr(record, column, next_turn(record))
    await rows.update(records, (column,))
    return records
