"""What an import found and did."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from retoma.rules.money import Money
from retoma.rules.states import FindingKind, ImportStatus
from retoma.store.models import Import, Subscription


class Stage(StrEnum):
    READING = "reading"
    CHECKING = "checking"
    WRITING = "writing"
    ACTIVATING = "activating"
    DISCARDING = "discarding"


Progress = Callable[[Stage, int, int | None], None]  # rows done, of how many if that is known


def unwatched(stage: Stage, done: int, total: int | None) -> None:
    pass


class Finding(NamedTuple):
    kind: FindingKind
    line: int | None
    external_id: str | None
    column: str | None  # as the file's header spells it
    message: str
    option: str | None = None  # the field of `ImportOptions` that accepts the row; not stored


@dataclass(slots=True)
class Report:
    is_stripe_export: bool
    columns: dict[str, str]  # field to header
    ignored_columns: list[str]
    row_count: int
    new_count: int = 0  # imported, or in a dry run or a refused file, ready to be
    existing_count: int = 0
    # Subscriptions of earlier imports, not yet activated, that this file changes or removes.
    corrected_count: int = 0
    removed_count: int = 0
    conflicting_columns: list[str] = field(default_factory=list)  # unread columns that made a row bad
    findings: list[Finding] = field(default_factory=list)
    sample: list[Subscription] = field(default_factory=list)  # the first new ones, to show how the file was read
    minor_by_currency: Counter[str] = field(default_factory=Counter)
    is_refused: bool = False  # bad rows kept all of it out
    # Imports that await activation: those that hold nothing but this file's rows, and those that only share some.
    imports: list[Import] = field(default_factory=list)
    overlapping: list[Import] = field(default_factory=list)
    unrelated: list[Import] = field(default_factory=list)  # those that share none
    emptied: list[Import] = field(default_factory=list)  # discarded, since this file removed all their rows
    unlisted_count_by_import: dict[str, int] = field(default_factory=dict)  # subscriptions that this file lacks

    @property
    def totals(self) -> list[Money]:
        """One billing of each new subscription."""
        return [Money(minor, currency) for currency, minor in sorted(self.minor_by_currency.items())]

    @property
    def import_id(self) -> str | None:
        """Of the import that now holds the file's rows, or that the file corrected."""
        holders = self.imports or (
            self.overlapping + self.emptied if self.corrected_count or self.removed_count else []
        )
        return holders[-1].id if holders and not self.is_refused else None

    @property
    def change_count(self) -> int:
        return self.new_count + self.corrected_count + self.removed_count

    @property
    def has_incomplete_import(self) -> bool:
        """Whether importing the file would finish an interrupted run, even with no row left to write."""
        is_writing = any(record.status is ImportStatus.WRITING for record in self.imports)
        return is_writing or any(record.correction_started_at for record in self.imports + self.overlapping)

    def needs_option(self, option: str) -> bool:
        return any(finding.option == option for finding in self.findings)

    def of_kind(self, kind: FindingKind) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind is kind]
