import os
import signal
from pathlib import Path

from tests.servers import certificates
from tests.servers.database import RelationalServer
from tests.servers.programs import run, system_program
from tests.servers.server import unique_name


def _program(name: str) -> str:
    versions = Path("/usr/lib/postgresql").glob("*/bin")
    return system_program(name, *sorted(versions, key=lambda path: -float(path.parent.name)))


class Postgres(RelationalServer):
    type = "POSTGRESQL"
    scheme = "postgresql"
    default_port = 5432
    system_user = "postgres"
    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave

    def sql(self, database: str, text: str) -> str:
        """Columns are separated by `|`."""
        options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--no-password"]
        return run(
            [_program("psql"), *options, "--set=ON_ERROR_STOP=1", self.url(database or "postgres")],
            text,
            env=os.environ | {"PGCLIENTENCODING": "UTF8"},
        )

    def create_database(self) -> str:
        name = unique_name()
        self.sql("postgres", f"CREATE DATABASE {name}")
        return name

    def drop_database(self, name: str) -> None:
        # It drops the database's replication slots too.
        self.sql("postgres", f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    def kill(self) -> None:
        # SIGKILL would leave the backends running and the shared memory allocated.
        self._end(signal.SIGQUIT)

    def _prepare(self) -> None:
        tls = certificates.issue(self.directory)
        self.ca = tls.ca
        (self.directory / "password").write_text(self.password)
        self._hand_over()
        login = [f"--username={self.user}", "--pwfile=password", "--auth=scram-sha-256"]
        text = ["--encoding=UTF8", "--locale=C.UTF-8"]
        run([_program("initdb"), "--no-sync", *login, *text, "data"], **self._as_owner())
        with (self.directory / "data/postgresql.conf").open("a") as settings:
            settings.write(f"""
                listen_addresses = '{self.host}'
                port = {self.port}
                unix_socket_directories = ''
                max_connections = 300
                timezone = 'UTC'
                wal_level = logical
                max_replication_slots = 50
                fsync = off
                full_page_writes = off
                ssl = on
                ssl_cert_file = '{tls.certificate}'
                ssl_key_file = '{tls.key}'
            """)

    def _command(self) -> list[str]:
        return [_program("postgres"), "-D", "data"]
