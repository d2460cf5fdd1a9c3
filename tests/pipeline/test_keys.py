"""Every process of a deployment has the same keys, or does not start."""

from dataclasses import replace

import pytest
from sqlalchemy import delete

from offtake.bus.kafka_settings import KafkaSettings
from offtake.catalog.tables import key_checks
from offtake.keys import generate_key
from offtake.model.errors import Conflict
from offtake_cli.commands.keys import _reseal
from tests.pipeline.harness import TENANT, open_pipeline, sqlite_connection, wiring

ONE, TWO, OTHER_ONE, OTHER_TWO = (generate_key(version) for version in (1, 2, 1, 2))
TENANTS = {"multi_tenant": True, "jwt_key": "k" * 64}


@pytest.fixture(params=[{}, TENANTS], ids=["one tenant", "many"])
def process(request, tmp_path, catalog_url):
    """As one of several on Kafka. A platform does not dial the bus until it is used."""

    def process(*keys):
        wired = wiring(tmp_path, catalog=catalog_url, keys=",".join(keys), **request.param)
        return replace(wired, kafka=KafkaSettings(servers="kafka.invalid:9092"))

    return process


async def start(wired):
    async with wired.open_platform():
        pass


async def test_a_process_with_other_keys_refuses_to_start(process):
    await start(process(ONE))
    await start(process(ONE, TWO))

    for keys, says in [
        ([OTHER_ONE], "key 1 is not the deployment's"),
        ([ONE, OTHER_TWO], "key 2 is not the deployment's"),
        ([TWO], "lacks key 1"),
        ([generate_key(3), ONE], "would write with key 3, which no other has"),
    ]:
        with pytest.raises(Conflict, match=says):
            await start(process(*keys))


async def test_rotation_works_as_documented(process):
    for keys in ([ONE], [ONE, TWO], [ONE], [TWO, ONE], [ONE, TWO], [TWO, ONE]):
        await start(process(*keys))
    with pytest.raises(Conflict, match="lacks key 2"):
        await start(process(ONE))

    rotating = process(TWO, ONE)
    await _reseal(rotating, rotating.keys())

    await start(process(TWO))


async def test_after_an_upgrade_the_sealed_rows_say_which_keys_are_right(tmp_path):
    async with open_pipeline(tmp_path, keys=ONE) as pipeline:
        await pipeline.connect(sqlite_connection(tmp_path, ""))
        async with (await pipeline.platform.catalogs.of(TENANT)).write() as session:
            await session.sql.execute(delete(key_checks))

    for key, says in [(OTHER_ONE, "is not the deployment's"), (TWO, "lacks key 1")]:
        with pytest.raises(Conflict, match=says):
            await start(wiring(tmp_path, keys=key))
    await start(wiring(tmp_path, keys=ONE))
