from typing import ClassVar

import pytest

from offtake.testing import ConnectorContract, SqlSource


class SqliteSource(SqlSource):
    splits = True
    sql_types: ClassVar = {
        "integer": "BIGINT",
        "decimal": "NUMERIC(13,4)",
        "float": "REAL",
        "boolean": "BOOLEAN",
        "text": "VARCHAR(200)",
        "date": "DATE",
        "timestamp": "DATETIME",
        "instant": "TIMESTAMPTZ",
        "bytes": "BLOB",
    }


class TestContract(ConnectorContract):
    @pytest.fixture
    def source(self, db):
        return SqliteSource(db)

    @pytest.fixture
    def other_source(self, db, tmp_path):
        return SqliteSource(type(db)(tmp_path / "other.db"))
