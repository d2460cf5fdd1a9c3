import json

from tests.cli.commandline import make_shop
from tests.docs.manual import DOCS, blocks, save_files, shell


def rows(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def test_the_steps_mask_a_job_and_a_sync(tmp_path):
    page = DOCS / "how-to/mask-fields.md"
    make_shop(tmp_path)
    save_files(page, tmp_path)
    said = shell(
        "".join([*blocks(page, "sh"), *blocks(DOCS / "reference/masks.md", "sh")]), tmp_path
    )

    assert rows(tmp_path / "out/shop/customers.ndjson")[1] == {"id": 2, "name": said.split()[-1]}
    [customers], [orders] = (
        [*map(rows, tmp_path.glob(f"lake/bronze/shop/{table}/*/rows.ndjson"))]
        for table in ("customers", "orders")
    )
    assert customers[1] == {"id": orders[1]["customer_id"], "name": "*****Wei", "country": None}
    assert len(customers[1]["id"]) == 64
