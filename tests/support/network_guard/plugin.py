"""The pytest plugin. A violation fails the current test phase, even if the code under test caught the exception."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.network_guard import ALLOWED_VARIABLE, UNRESTRICTED, guard_network, pop_violations, set_environment

LIVE_DIRECTORY = Path("tests/live")  # collected only when named


def pytest_configure(config):
    stack = ExitStack()
    stack.enter_context(guard_network())
    config.add_cleanup(stack.close)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    is_live = item.path.is_relative_to(item.config.rootpath / LIVE_DIRECTORY)
    with set_environment({ALLOWED_VARIABLE: UNRESTRICTED} if is_live else {}):
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_on_violation((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_on_violation((yield))


def _fail_on_violation(report):
    if violations := pop_violations():
        report.outcome, report.longrepr = "failed", "\n".join([*violations, report.longreprtext])
        vars(report).pop("wasxfail", None)
    return report
