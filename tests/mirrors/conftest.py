import pytest

from tests.mirrors.mirrored import Mirrored
from tests.rest.conftest import api
from tests.store.conftest import bucket

__all__ = ["api", "bucket"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("POLARS_ICEBERG_PLANNER", "pyiceberg")
    return Mirrored(tmp_path)
