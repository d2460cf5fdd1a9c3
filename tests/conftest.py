"""Real servers, each started by the first test that asks for it. See docs/testing.md."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TypeVar

import pytest
from hypothesis import HealthCheck, settings

from tests.loops import close_loop
from tests.servers.azurite import Azurite
from tests.servers.database import Database
from tests.servers.datasette import Datasette
from tests.servers.kafka import Kafka
from tests.servers.minio import Minio
from tests.servers.mongodb import MongoDb
from tests.servers.mysql import LoggedMariaDb, LoggedMySql, MariaDb, MySql
from tests.servers.pgbouncer import PgBouncer
from tests.servers.postgres import Postgres
from tests.servers.programs import or_skip
from tests.servers.server import Server

S = TypeVar("S", bound=Server)

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=2000, derandomize=False
)
settings.load_profile("quick")


def pytest_make_parametrize_id(val: object, argname: str) -> str | None:
    # Every worker must give a test the same id, and gzip's bytes hold the time.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _loops_finish_closing() -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asyncio.SelectorEventLoop, "close", close_loop)
        yield


def _running(server: S) -> Iterator[S]:
    with ExitStack() as stack:
        with or_skip():
            stack.enter_context(server)
        yield server


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    yield from _running(Postgres.shared())


@pytest.fixture
def postgres_db(postgres: Postgres) -> Iterator[Database]:
    with postgres.database() as database:
        yield database


@pytest.fixture(scope="session")
def pgbouncer(postgres: Postgres) -> Iterator[PgBouncer]:
    yield from _running(PgBouncer.shared(postgres))


@pytest.fixture
def pgbouncer_db(pgbouncer: PgBouncer) -> Iterator[Database]:
    with pgbouncer.database() as database:
        yield database


@pytest.fixture(scope="session")
def mariadb() -> Iterator[MariaDb]:
    yield from _running(MariaDb.shared())


@pytest.fixture
def mariadb_db(mariadb: MariaDb) -> Iterator[Database]:
    with mariadb.database() as database:
        yield database


@pytest.fixture(scope="session")
def mysql() -> Iterator[MySql]:
    yield from _running(MySql.shared())


@pytest.fixture
def mysql_db(mysql: MySql) -> Iterator[Database]:
    with mysql.database() as database:
        yield database


@pytest.fixture(scope="session")
def logged_mariadb() -> Iterator[LoggedMariaDb]:
    yield from _running(LoggedMariaDb.shared())


@pytest.fixture(scope="session")
def logged_mysql() -> Iterator[LoggedMySql]:
    yield from _running(LoggedMySql.shared())


@pytest.fixture(scope="session")
def mongodb() -> Iterator[MongoDb]:
    yield from _running(MongoDb.shared())


@pytest.fixture
def mongodb_db(mongodb: MongoDb) -> Iterator[Database]:
    with mongodb.database() as database:
        yield database


@pytest.fixture(scope="session")
def minio() -> Iterator[Minio]:
    yield from _running(Minio.shared())


@pytest.fixture(scope="session")
def azurite() -> Iterator[Azurite]:
    yield from _running(Azurite.shared())


@pytest.fixture(scope="session")
def datasette() -> Iterator[Datasette]:
    yield from _running(Datasette())


@pytest.fixture(scope="session")
def kafka() -> Iterator[Kafka]:
    yield from _running(Kafka.shared())
