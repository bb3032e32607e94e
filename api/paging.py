"""Relay connections over the core's listings."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto
from typing import Annotated, Any, cast

import strawberry

from api.fields import about, computed, given, optional, plain
from retoma.billing.listing import MAX_PAGE_SIZE, Listing, Page
from retoma.rules.states import Named

PAGE_SIZE = 50


@strawberry.enum(description="The direction of a list.")
class Order(Named):
    OLDEST_FIRST = auto()
    NEWEST_FIRST = auto()


First = Annotated[int | None, about(f"How many to give, at most {MAX_PAGE_SIZE}.")]
After = Annotated[str | None, about("The cursor after which to start: the last page's `endCursor`.")]
Ordering = Annotated[Order | None, about("The direction of the list.")]


@strawberry.input
class CreatedFilter:
    created_from: datetime | None = optional("Created at or after this instant.")
    created_before: datetime | None = optional("Created before this instant.")


@dataclass(frozen=True, slots=True)
class _Slice:
    listing: Listing[Any]
    page: Page[Any]
    after: str | None

    def edges(self) -> list[tuple[str, Any]]:
        return [(self.listing.cursor(record), record) for record in self.page.records]

    def cursor_at(self, index: int) -> str | None:
        return self.listing.cursor(self.page.records[index]) if self.page.records else None


@strawberry.type(description="Where a page lies in its list.")
class PageInfo:
    has_next_page: bool = plain("Whether more follow.", "page.has_more")
    has_previous_page: bool = plain("Whether the page began after a cursor.", lambda part: part.after is not None)
    start_cursor: str | None = plain("The first item's cursor.", lambda part: part.cursor_at(0))
    end_cursor: str | None = plain("The last item's cursor, for `after`.", lambda part: part.cursor_at(-1))


@strawberry.type(description="An item of a list, with its cursor.")
class Edge[T]:
    cursor: str = plain("Pass it as `after` to go on from this item.", lambda edge: edge[0])
    node: T = plain("The item.", lambda edge: edge[1])


@strawberry.type(description="One page of a list.")
class Connection[T]:
    nodes: list[T] = plain("The items.", "page.records")
    edges: list[Edge[T]] = plain("The items, each with its cursor.", _Slice.edges)
    page_info: PageInfo = plain("Where this page lies.", lambda part: part)

    @computed("How many match, on all pages. It counts them, so ask only when you need it.")
    @staticmethod
    async def total_count(part: strawberry.Parent[_Slice]) -> int:
        return await part.listing.count()


def criteria(filter: CreatedFilter | None) -> dict[str, Any]:
    """A filter's fields, less the dates, which `connection` applies."""
    return {name: value for name, value in given(filter).items() if name not in ("created_from", "created_before")}


async def connection(
    listing: Listing[Any],
    first: int | None,
    after: str | None,
    order: Order | None = None,
    filter: CreatedFilter | None = None,
) -> Connection[Any]:
    if filter is not None:
        listing = listing.created(filter.created_from or None, filter.created_before or None)
    page = await listing.page(PAGE_SIZE if first is None else first, after, newest_first=order is Order.NEWEST_FIRST)
    return cast("Connection[Any]", _Slice(listing, page, after))
