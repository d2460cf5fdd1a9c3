import signal

from tests.servers import certificates
from tests.servers.postgres import Postgres
from tests.servers.programs import system_program


class PgBouncer(Postgres):
    """Every database of `postgres`, pooled by transaction. Clients see one more PostgreSQL."""

    default_port = 6432
    stop_signal = signal.SIGTERM

    def __init__(self, postgres: Postgres, address: str | None = None, pool_size: int = 4) -> None:
        self.postgres = postgres
        self.pool_size = pool_size
        self.user, self.password = postgres.user, postgres.password
        super().__init__(address)

    def kill(self) -> None:
        self._end(signal.SIGKILL)  # in a background job it would ignore PostgreSQL's SIGQUIT

    def drop_database(self, name: str) -> None:
        self.postgres.drop_database(name)

    def _prepare(self) -> None:
        tls = certificates.issue(self.directory)
        self.ca = tls.ca
        (self.directory / "users").write_text(f'"{self.user}" "{self.password}"\n')
        settings = [
            "[databases]",
            f"* = host={self.postgres.host} port={self.postgres.port}",
            "[pgbouncer]",
            f"listen_addr = {self.host}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            "auth_file = users",
            "pool_mode = transaction",
            f"default_pool_size = {self.pool_size}",
            "max_client_conn = 300",
            "server_login_retry = 1",  # by default it gives up on a stopped server for 15 s
            "client_tls_sslmode = allow",
            f"client_tls_cert_file = {tls.certificate}",
            f"client_tls_key_file = {tls.key}",
        ]
        (self.directory / "pgbouncer.ini").write_text("\n".join(settings) + "\n")

    def _command(self) -> list[str]:
        return [system_program("pgbouncer"), "pgbouncer.ini"]
