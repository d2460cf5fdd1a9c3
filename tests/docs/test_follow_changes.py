import json
import sys

from tests.cluster.process import PATIENCE, Process
from tests.docs.manual import DOCS, blocks, shell
from tests.servers.server import unique_name
from tests.waiting import eventually


async def test_the_steps_keep_a_mirror_equal_and_leave_no_slot(postgres_db, tmp_path):
    page, server, login = DOCS / "how-to/follow-changes.md", postgres_db.server, unique_name()
    (text,) = blocks(page, "yaml")
    url = f"postgresql://{login}@{server.host}:{server.port}/{postgres_db.name}"
    (tmp_path / "sources").mkdir()
    (tmp_path / "sources/shop.yaml").write_text(
        text.replace("postgresql://reader@localhost:5432/shop", url), encoding="utf-8"
    )
    postgres_db.sql(f"""CREATE ROLE {login} LOGIN PASSWORD 'pw';
        CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1), (2)""")
    prereqs, first, later, follow, stop = blocks(page, "sh")

    def run(script):
        return shell(script, tmp_path, OFFTAKE_SECRET_SHOP_READER="pw")

    run(prereqs)
    script = (tmp_path / "prereqs.sql").read_text(encoding="utf-8")
    postgres_db.sql(script.replace("ALTER SYSTEM", "-- The server is shared:"))
    run(first)
    postgres_db.sql("UPDATE orders SET id = 3 WHERE id = 1")
    said = run(later)
    assert "1 new or changed, 1 gone; equal to the source" in said
    assert sorted(json.loads(line)["id"] for line in said.splitlines()[-2:]) == [2, 3]
    postgres_db.sql("DELETE FROM orders")
    command = follow.replace("offtake", f"exec {sys.executable} -m offtake_cli")
    follower = Process(
        ["sh", "-c", command], {"OFFTAKE_SECRET_SHOP_READER": "pw"}, tmp_path / "log"
    )
    try:
        await eventually(lambda: "2 gone" in follower.log.read_text(), PATIENCE)
    finally:
        follower.terminate()
        await follower.ended()
    run(stop)
    own = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
    assert postgres_db.sql(own) == ""
