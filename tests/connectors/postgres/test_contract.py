from typing import ClassVar

import pytest

from offtake.testing import ConnectorContract, ServerContract, SqlSource


class PostgresSource(SqlSource):
    splits = True
    sql_types: ClassVar = {
        "integer": "bigint",
        "decimal": "numeric(13,4)",
        "float": "float8",
        "boolean": "boolean",
        # A collation that does not sort by code point.
        "text": 'varchar(200) COLLATE "en-x-icu"',
        "date": "date",
        "timestamp": "timestamp(3)",
        "instant": "timestamptz(3)",
        "bytes": "bytea",
    }

    def literal(self, type_, value):
        return f"'\\x{value.hex()}'" if type_ == "bytes" else super().literal(type_, value)


class TestContract(ConnectorContract, ServerContract):
    @pytest.fixture
    def source(self, db):
        return PostgresSource(db)

    @pytest.fixture
    def other_source(self, db):
        with db.server.database() as other:
            yield PostgresSource(other)
