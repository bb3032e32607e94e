import pytest

from tests.support.incidents import Incident


@pytest.fixture
def incident(monkeypatch):
    return Incident(monkeypatch)
