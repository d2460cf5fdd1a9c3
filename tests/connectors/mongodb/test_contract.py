from decimal import Decimal

import pytest
from bson import Decimal128

from offtake.testing import TYPES, ConnectorContract, ServerContract, Source


class MongoSource(Source):
    splits = True
    types = tuple(name for name in TYPES if name not in ("date", "timestamp"))
    # A collection's name cannot hold a dollar sign.
    hostile_names = tuple(name.replace("$", "") for name in Source.hostile_names)
    own_fields = ("_id",)
    sampled = True

    def __init__(self, db, connection):
        self._db = db
        self._connection = connection

    def connection(self):
        return dict(self._connection)

    def create(self, sample):
        self._db[sample.name].insert_many(
            {"_id": record["id"]}
            | {k: Decimal128(v) if isinstance(v, Decimal) else v for k, v in record.items()}
            for record in sample.records
        )

    def append(self, sample):
        self.create(sample)
        return True

    def add_column(self, table, column):
        self._db[table].update_many({}, {"$set": {column: 7}})
        return True


class TestContract(ConnectorContract, ServerContract):
    @pytest.fixture
    def source(self, db, connection):
        return MongoSource(db, connection)

    @pytest.fixture
    def other_source(self, admin, mongodb, connection):
        with mongodb.database() as other:
            yield MongoSource(admin.client[other.name], connection | {"databaseName": other.name})
