"""MySQL and MariaDB, which differ only in their programs and in how their data begins."""

import contextlib
import os
import shutil
import tempfile
from abc import abstractmethod
from pathlib import Path

from tests.servers import certificates
from tests.servers.database import RelationalServer
from tests.servers.programs import cached, conda_program, run, system_program
from tests.servers.server import unique_name


class MySqlFamily(RelationalServer):
    type = "MYSQL"
    scheme = "mysql"
    default_port = 3306

    def sql(self, database: str, text: str) -> str:
        """Columns are separated by tabs, and values are not escaped."""
        address = ["--protocol=tcp", f"--host={self.host}", f"--port={self.port}"]
        output = ["--batch", "--raw", "--skip-column-names", "--default-character-set=utf8mb4"]
        command = [*self._client(), *address, *output, f"--user={self.user}"]
        if database:
            command.append(f"--database={database}")
        return run(command, text, env=os.environ | {"MYSQL_PWD": self.password})

    def create_database(self) -> str:
        name = unique_name()
        self.sql("", f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return name

    def drop_database(self, name: str) -> None:
        # A connection that a test left in a transaction would block the drop for ever.
        users = f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"
        for connection in self.sql("", users).split():
            with contextlib.suppress(RuntimeError):  # it has ended meanwhile
                self.sql("", f"KILL {connection}")
        self.sql("", f"DROP DATABASE IF EXISTS {name}")

    @abstractmethod
    def _client(self) -> list[str]: ...

    @abstractmethod
    def _create_data(self, data: Path) -> None: ...

    def _prepare(self) -> None:
        self._create_data(self.directory / "data")
        self._tls = certificates.issue(self.directory)
        self.ca = self._tls.ca
        (self.directory / "login.sql").write_text(
            f"CREATE USER IF NOT EXISTS '{self.user}'@'%' IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO '{self.user}'@'%' WITH GRANT OPTION;\n"
        )

    def _options(self) -> list[str]:
        return [
            f"--datadir={self.directory}/data",
            f"--tmpdir={self.directory}",
            f"--socket={self.directory}/socket",
            f"--init-file={self.directory}/login.sql",
            f"--bind-address={self.host}",
            f"--port={self.port}",
            f"--ssl-ca={self._tls.ca}",
            f"--ssl-cert={self._tls.certificate}",
            f"--ssl-key={self._tls.key}",
            "--skip-name-resolve",
            "--skip-log-bin",
            "--max-connections=300",
            "--innodb-flush-log-at-trx-commit=2",
        ]


class MariaDb(MySqlFamily):
    system_user = "mysql"

    def _client(self) -> list[str]:
        return [system_program("mariadb"), "--no-defaults"]

    def _create_data(self, data: Path) -> None:
        install = [system_program("mariadb-install-db"), "--no-defaults", f"--datadir={data}"]
        options = ["--skip-test-db", "--skip-name-resolve", f"--tmpdir={self.directory}"]
        run([*install, *options, "--innodb-log-file-size=32M"], **self._as_owner())

    def _command(self) -> list[str]:
        own = ["--innodb-log-file-size=32M", "--character-set-server=utf8mb4"]
        return [system_program("mariadbd"), "--no-defaults", *self._options(), *own]


class MySql(MySqlFamily):
    def _client(self) -> list[str]:
        return [*conda_program("mysql", "mysql"), "--no-defaults"]

    def _create_data(self, data: Path) -> None:
        # Initialising is slow, so it happens once and every server starts from a copy.
        template = cached("mysql") / "empty-data"
        if not template.exists():
            with tempfile.TemporaryDirectory(dir=template.parent) as scratch:
                run([*self._mysqld(), "--initialize-insecure", f"--datadir={scratch}/data"])
                with contextlib.suppress(OSError):  # another worker finished first
                    Path(scratch, "data").rename(template)
        shutil.copytree(template, data)

    def _command(self) -> list[str]:
        return [*self._mysqld(), *self._options(), "--mysqlx=OFF"]

    def _mysqld(self) -> list[str]:
        # It stays root, because no system user can reach a cache in root's home.
        user = ["--user=root"] if os.geteuid() == 0 else []
        small = "--innodb-redo-log-capacity=32M"
        return [*conda_program("mysql", "mysqld"), "--no-defaults", *user, small]


class LoggedMariaDb(MariaDb):
    """With a binary log that change capture can follow."""

    def _options(self) -> list[str]:
        return [*_logged(super()._options()), "--binlog-format=ROW"]


class LoggedMySql(MySql):
    """With a binary log that change capture can follow."""

    def _options(self) -> list[str]:
        return [*_logged(super()._options()), "--gtid-mode=ON", "--enforce-gtid-consistency=ON"]


def _logged(options: list[str]) -> list[str]:
    kept = [option for option in options if option != "--skip-log-bin"]
    unflushed = ["--sync-binlog=0", "--innodb-flush-method=nosync", "--skip-innodb-doublewrite"]
    return [*kept, "--log-bin=binlog", *unflushed]
