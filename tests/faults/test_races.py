import json

import pytest

from tests.faults.commands import run

pytestmark = pytest.mark.postgres_only


async def test_overlapping_transactions_break_no_guarantee_and_never_deadlock(new_database):
    figures = json.loads(run("races", 0, 3, "--url", await new_database()).stdout)

    assert figures["failed"] == []
    assert min(figures["overlapping transactions"], figures["charges"]) > 0


async def test_they_find_a_fault_when_rows_are_not_locked(new_database):
    figures = json.loads(run("races", 0, 50, "--url", await new_database(), "--without-row-locks", status=1).stdout)

    assert len(figures["failed"]) == 1
