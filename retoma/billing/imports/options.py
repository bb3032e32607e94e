"""What a merchant may say about a file. A refusal that one of these would settle has its name as `field`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class DateOrder(StrEnum):
    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"


class DecimalMark(StrEnum):
    COMMA = "comma"
    POINT = "point"


class AmountUnit(StrEnum):
    MAJOR = "major"
    MINOR = "minor"


class AmountIs(StrEnum):
    PER_UNIT = "per-unit"
    TOTAL = "total"


@dataclass(frozen=True, slots=True)
class ImportOptions:
    dry_run: bool = False
    skip_bad_rows: bool = False
    allow_duplicates: bool = False
    encoding: str | None = None
    sheet: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # field to header; "" says that the file has none
    ignored_columns: Collection[str] = ()  # headers of columns that do not affect billing
    defaults: Mapping[str, str] = field(default_factory=dict)  # field to the value of its missing or blank cells
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    amount_unit: AmountUnit | None = None
    amount_is: AmountIs | None = None
