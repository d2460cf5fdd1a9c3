import pytest

from tests.masks.tokens import KEY
from tests.rest.conftest import api
from tests.sync.project import Project

__all__ = ["api"]


@pytest.fixture(autouse=True)
def _mask_key(monkeypatch):
    monkeypatch.setenv("OFFTAKE_MASK_KEY", KEY)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
