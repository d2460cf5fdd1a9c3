"""What a connector promises beyond `ConnectorContract`, if it dials a server and logs in."""

import pytest

from offtake.connectors.access import Access
from offtake.model.errors import AccessRefused, Failed, Transient
from offtake.testing.client import MemorySink, SourceClient
from offtake.testing.ports import free_port
from offtake.testing.proxy import Proxy
from offtake.testing.samples import LARGE, PEOPLE, by_id
from offtake.testing.sources import Source


@pytest.mark.asyncio
class ServerContract:
    """For a source with `host`, `port` and `password`, on the loopback address or through it."""

    async def test_a_wrong_password_is_permanent_and_never_shown(self, source: Source) -> None:
        client = SourceClient(source.connection() | {"password": "wr0ng-s3cret"})
        result = await client.test()
        assert (result.status, result.cause) == ("failed", "login")
        with pytest.raises(Failed) as caught:
            await client.rows("people")
        assert not isinstance(caught.value, Transient)
        assert "wr0ng-s3cret" not in f"{result!r} {caught.value}"

    async def test_a_closed_port_is_transient(self, source: Source) -> None:
        client = SourceClient(source.connection() | {"host": "127.0.0.1", "port": free_port()})
        assert (await client.test()).cause == "network"
        with pytest.raises(Transient):
            await client.rows("people")

    async def test_an_unknown_host_is_named_as_the_cause(self, source: Source) -> None:
        async def resolver(host: str, port: int) -> list[str]:
            raise OSError

        connection = source.connection() | {"host": "db.invalid"}
        assert (await SourceClient(connection, Access(resolver=resolver)).test()).cause == "name"

    async def test_only_allowed_addresses_are_dialled(self, source: Source) -> None:
        source.create(PEOPLE)
        connection = source.connection()

        async def resolver(host: str, port: int) -> list[str]:
            return ["127.0.0.1"]

        with Proxy(connection["port"], connection["host"]) as proxy:
            connection |= {"host": "db.invalid", "port": proxy.port}
            guarded = SourceClient(connection, Access(private=False, resolver=resolver))
            with pytest.raises(AccessRefused):
                await guarded.rows("people")
            assert proxy.connections == 0
            allowed = SourceClient(connection, Access(resolver=resolver))
            assert await allowed.ids("people") == [1, 2, 3]

    async def test_a_lost_connection_is_never_a_short_result(self, source: Source) -> None:
        source.create(LARGE)
        connection = source.connection()
        with Proxy(connection["port"], connection["host"]) as proxy:
            client = SourceClient(connection | {"host": proxy.host, "port": proxy.port})
            await client.tables()
            proxy.cut_after(1_500_000)
            sink = MemorySink()
            try:
                await client.extract("large", sink=sink)
            except Transient:
                assert (sink.aborts, sink.manifest) == (1, None)
            else:  # the driver retried by itself
                assert by_id(source, sink.rows) == LARGE.records
