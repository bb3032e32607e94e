"""A page of a list, newest first, with links to its neighbours."""

from dataclasses import dataclass

from dashboard.visit import Visit
from retoma.billing.listing import Listing
from retoma.store.models.base import Owned

PAGE_SIZE = 25


@dataclass(frozen=True, slots=True)
class Sheet[R: Owned]:
    records: list[R]
    newer: str | None
    older: str | None


async def sheet_of[R: Owned](visit: Visit, listing: Listing[R]) -> Sheet[R]:
    after, before = visit.query.get("after"), visit.query.get("before")
    page = await listing.page(PAGE_SIZE, before or after, newest_first=not before)
    if not page.records:
        return Sheet([], None, None)
    records = page.records[::-1] if before else page.records
    has_newer, has_older = (page.has_more, True) if before else (bool(after), page.has_more)
    return Sheet(
        records,
        visit.url_with({"before": listing.cursor(records[0])}) if has_newer else None,
        visit.url_with({"after": listing.cursor(records[-1])}) if has_older else None,
    )
