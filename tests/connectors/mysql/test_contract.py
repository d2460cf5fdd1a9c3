from typing import ClassVar

import pytest

from offtake.testing import ConnectorContract, ServerContract, SqlSource


class MysqlSource(SqlSource):
    splits = True
    sql_types: ClassVar = {
        "integer": "bigint",
        "decimal": "decimal(13,4)",
        "float": "double",
        "text": "varchar(200) COLLATE utf8mb4_bin",
        "date": "date",
        "timestamp": "datetime(3)",
        "bytes": "varbinary(200)",
        "instant": "timestamp(3) NULL",
    }
    # There is no boolean, and a TIMESTAMP cannot hold the suite's instant in 1969.
    types = tuple(sql_types)[:-1]

    def quote(self, name):
        return "`" + name.replace("`", "``") + "`"

    def literal(self, type_, value):
        if type_ == "text":
            return f"_utf8mb4 X'{value.encode().hex()}'"
        if type_ == "instant":
            return f"'{value.replace(tzinfo=None)}'"
        return super().literal(type_, value)

    def run(self, statements):
        super().run(["SET time_zone = '+00:00'", *statements])


class TestContract(ConnectorContract, ServerContract):
    @pytest.fixture
    def source(self, db):
        return MysqlSource(db)

    @pytest.fixture
    def other_source(self, db):
        with db.server.database() as other:
            yield MysqlSource(other)

    async def test_a_date_stands_for_its_whole_day(self, source):
        source.types = ("instant",)
        await super().test_a_date_stands_for_its_whole_day(source)
