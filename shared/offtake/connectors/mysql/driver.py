"""The connection of aiomysql, made safe to log in with and quick to read from."""

import ssl
import struct
from functools import partial
from typing import Any

import aiomysql
from pymysql.constants import CLIENT, COMMAND
from pymysql.err import OperationalError

from offtake.connectors.mysql.connection import MysqlConnection
from offtake.connectors.mysql.errors import DRIVER_ERRORS, LOST, UNKNOWN_PLUGIN, login_error
from offtake.connectors.network.dial import keep_alive
from offtake.connectors.network.tls import PasswordWanted, may_use_plaintext, secured, tls_context
from offtake.engine.ports import BLOCK_BYTES
from offtake.model.errors import TlsFailed

_HASHING_PLUGINS = ("", "mysql_native_password", "caching_sha2_password")
# caching_sha2_password's request for the password itself, when the server has no hash cached.
# Without TLS it would go under an RSA key, but the key is whichever the server sends.
_FULL_LOGIN = b"\x01\x04"
_COM_RESET_CONNECTION = 0x1F  # PyMySQL has no name for it
_STOP_AT_END = 1


class Driver(aiomysql.Connection):  # type: ignore[misc]
    def __init__(
        self,
        connection: MysqlConnection,
        address: str,
        context: ssl.SSLContext | None,
        trusted: bool,
    ) -> None:
        password = connection.password.get_secret_value() if connection.password else ""
        super().__init__(
            host=address,
            port=connection.port,
            db=connection.database_name,
            user=connection.user_name,
            # The driver encodes it as Latin-1, and the server expects UTF-8.
            password=password.encode().decode("latin-1"),
            charset="utf8mb4",
            conv={},
            use_unicode=False,
            autocommit=None,
            ssl=context,
        )
        self.client_flag &= ~CLIENT.MULTI_STATEMENTS
        self.address = address
        self._connection = connection
        self._withholds_password = bool(password) and not trusted

    async def open(self) -> None:
        try:
            await self._connect()
        except BaseException as error:
            self.close()
            if isinstance(error, OperationalError) and isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            raise

    def close(self) -> None:
        # The driver's own would leave TLS waiting for the server's farewell.
        if self._writer:
            self._writer.transport.abort()
        super().close()

    async def quit(self) -> None:
        """Say goodbye, or the server logs an aborted connection. `close` must follow."""
        await self._execute_command(COMMAND.COM_QUIT, "")

    async def reset(self) -> None:
        await self._execute_command(_COM_RESET_CONNECTION, "")
        await self._read_ok_packet()

    async def rows(self, query: str) -> list[tuple[Any, ...]]:
        """A whole result, with each value as bytes or None."""
        await self.query(query)
        return list(self._result.rows or ())

    async def fields(self, query: str) -> list[Any]:
        """What the server says of each field of a result."""
        await self.query(query)
        return list(self._result.fields)

    async def start(self, query: str) -> None:
        """Send a query and read up to its first row. Take the rest with `receive`, all of it."""
        await self.query(query, unbuffered=True)
        self._result.unbuffered_active = False

    async def dump(self, file: str, offset: int) -> None:
        """Ask for the binary log from there to its end. Take it with `receive`.

        With a server id of 0 this takes no replica's place, and so disconnects none.
        """
        request = struct.pack("<IHI", offset, _STOP_AT_END, 0) + file.encode()
        await self._execute_command(COMMAND.COM_BINLOG_DUMP, request)

    async def receive(self) -> bytes:
        data: bytes = await self._reader.read(BLOCK_BYTES // 2)
        if not data:
            raise OperationalError(LOST)
        return data

    async def _request_authentication(self) -> None:
        """Called after the server's greeting, and before anything is sent."""
        keep_alive(self._writer.get_extra_info("socket"))
        self._host = self._connection.host  # for SNI and the certificate's check
        if not self.server_capabilities & CLIENT.SSL:
            if not may_use_plaintext(self._connection.ssl):
                raise TlsFailed(
                    f"{self._host}:{self._connection.port} does not offer TLS.",
                    fix="Turn TLS on there, or set ssl.mode to disable.",
                )
            self.client_flag &= ~CLIENT.SSL
        if self._server_auth_plugin not in _HASHING_PLUGINS:
            self._client_auth_plugin = "mysql_native_password"
        try:
            await super()._request_authentication()
        except BaseException:
            self.close()
            raise
        self._withholds_password = False  # from here on, a row could look like a request for it

    async def _read_packet(self, *arguments: Any) -> Any:
        packet = await super()._read_packet(*arguments)
        if self._withholds_password and packet.get_all_data().startswith(_FULL_LOGIN):
            raise PasswordWanted
        return packet

    async def _process_auth(self, plugin_name: bytes, auth_packet: object) -> None:
        """The driver would hand the password itself to any server that asked."""
        plugin = plugin_name.decode("latin-1")
        if plugin not in _HASHING_PLUGINS:
            clear = self._secure and self._connection.options.cleartext_password
            if plugin != "sha256_password" and not (clear and plugin == "mysql_clear_password"):
                raise OperationalError(UNKNOWN_PLUGIN)
            if self._withholds_password:
                raise PasswordWanted
        await super()._process_auth(plugin_name, auth_packet)


async def log_in(connection: MysqlConnection, address: str) -> Driver:
    """Raises OSError when the next address may answer, and otherwise only our errors."""
    return await secured(connection, address, partial(_log_in, address))


async def _log_in(address: str, connection: MysqlConnection, trusted: bool) -> Driver:
    try:
        try:
            driver = Driver(connection, address, tls_context(connection.ssl), trusted)
            await driver.open()
        except ssl.SSLError:
            if not may_use_plaintext(connection.ssl):
                raise
            driver = Driver(connection, address, None, trusted)
            await driver.open()
    except DRIVER_ERRORS as error:
        if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
            raise
        raise login_error(error, connection) from None
    return driver
