"""Short ways to declare described fields. The value behind an output type is the core's own record."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import Any, cast

import strawberry

from api.context import Context, Info, Load
from retoma.store import rows
from retoma.store.models.base import Record

READ, LOAD = "read", "load"  # in a field's metadata, for api.executor


def plain(description: str, read: str | Callable[[Any], Any] | None = None) -> Any:
    """A field that needs nothing but its source: the attribute of the same name, another one, or a function."""
    if read is None:
        return strawberry.field(description=description)
    reader = attrgetter(read) if isinstance(read, str) else read
    return strawberry.field(resolver=lambda root: reader(root), description=description, metadata={READ: reader})


def batched(description: str, load: Load) -> Any:
    """A field that is loaded for all of its sources at once."""

    async def resolve(root: Any, info: Info):  # type: ignore[no-untyped-def]  # the class gives the type
        return await info.context.load(load, root)

    return strawberry.field(resolver=resolve, description=description, metadata={LOAD: load})


def computed[F: Callable[..., Any]](description: str) -> Callable[[F], F]:
    """Decorates a resolver that runs once for each source. It must not read the database inside a list."""
    return cast("Callable[[F], F]", strawberry.field(description=description))


def parent(model: type[Record], column: str) -> Load:
    """The record that each source's column names."""
    id_of = attrgetter(column)

    async def load(context: Context, sources: Sequence[Any]) -> list[Record | None]:
        ids = list(map(id_of, sources))
        return list(map((await rows.select_by_id(model, ids)).get, ids))

    return load


def children(model: type[Record], column: str, condition: str = "") -> Load:
    """The records whose column names each source, oldest first."""
    parent_id = attrgetter(column)

    async def load(context: Context, sources: Sequence[Any]) -> list[list[Record]]:
        ids, groups = [source.id for source in sources], defaultdict(list)
        for record in sorted(await rows.select(model, f"{column} IN ? {condition}", ids), key=attrgetter("id")):
            groups[parent_id(record)].append(record)
        context.count_nested_rows(sum(len(groups[source_id]) for source_id in ids))
        return [groups[source_id] for source_id in ids]

    return load


def optional(description: str) -> Any:
    """An input field that may be left out."""
    return strawberry.field(description=description, default=strawberry.UNSET)


def about(description: str) -> Any:
    """Describes an argument: `id: Annotated[ID, about("...")]`."""
    return strawberry.argument(description=description)


def given(input: object, clearable: Collection[str] = ()) -> dict[str, Any]:
    """The fields that the client sent. Null counts only for those that can be cleared."""
    fields = vars(input).items() if input else ()
    return {
        name: value
        for name, value in fields
        if value is not strawberry.UNSET and (value is not None or name in clearable)
    }


def shown[T](value: object) -> T:  # type: ignore[type-var]
    """Lets a resolver return the core's value where it declares the type that shows it."""
    return cast("T", value)
