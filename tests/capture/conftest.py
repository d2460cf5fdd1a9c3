import os

import pytest

from tests.service_sync.conftest import idle, logs, service

__all__ = ["idle", "logs", "service"]


@pytest.fixture(autouse=True)
def unflushed(monkeypatch):
    """These tests sync hundreds of times, and none of them cuts the power."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
