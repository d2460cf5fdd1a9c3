from pathlib import Path

from tests.servers.programs import cached, system_program
from tests.servers.server import Server


class IcebergRest(Server):
    """Apache's own REST catalog, with no login. It writes metadata in each table's location."""

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    def _attach(self, address: str) -> None:
        raise ValueError("It must see the tests' files, so they start their own.")

    def _command(self) -> list[str]:
        quick = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
        return [
            *[system_program("java"), *quick, f"-Djava.io.tmpdir={self.directory}"],
            *[
                "-cp",
                f"{cached('iceberg-rest')}/libs/*",
                str(Path(__file__).with_name("IcebergRest.java")),
            ],
            *[self.host, str(self.port), str(self.directory)],
        ]
