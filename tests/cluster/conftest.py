import asyncio

import pytest

from tests.cluster.bucket import Bucket
from tests.cluster.harness import QUICK, WORKERS, Cluster
from tests.cluster.source import SOURCE, Gate
from tests.masks.tokens import KEY


@pytest.fixture(scope="module")
def source(postgres):
    with postgres.database() as database:
        database.sql(SOURCE)
        yield database


@pytest.fixture
def gate(source):
    gate = Gate(source)
    yield gate
    gate.open()


@pytest.fixture(scope="module")
def bucket(minio):
    with minio.client() as client:
        yield Bucket(minio, client)


@pytest.fixture(scope="module")
def catalog(postgres):
    with postgres.database() as database:
        yield database


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, kafka, catalog, source, bucket):
    """One of each role, with the connection `db`. A test leaves one of each running."""
    timings = {"OFFTAKE_KAFKA_MAX_POLL_INTERVAL_SECONDS": 2, "OFFTAKE_DRAIN_SECONDS": 1}
    folder, settings = tmp_path_factory.mktemp("cluster"), QUICK | timings | bucket.settings
    settings |= {"OFFTAKE_LAND": folder / "lake", "OFFTAKE_MASK_KEY": KEY}
    with Cluster(folder, kafka, catalog.url, settings) as cluster:
        asyncio.run(cluster.start("intake", *WORKERS))
        cluster.api.connect(source.connection())
        yield cluster
