"""The pages on handing over an export and on auditing, run as they are written."""

import shutil

import pyarrow.parquet
import pytest

from tests.cli.commandline import make_shop, sqlite
from tests.docs.manual import DOCS, blocks, save_files, shell
from tests.intake.harness import Caller, serving
from tests.pipeline.harness import job, sqlite_connection

CUSTOMERS = "CREATE TABLE customers (email TEXT); INSERT INTO customers VALUES ('ann@example.com')"
KEYS, EXPORT, VERIFY, BY_HAND, FROM_SERVICE, LAKE = blocks(
    DOCS / "how-to/hand-over-an-export.md", "sh"
)
RELISTED = "echo >> shop/customers.parquet; sha256sum shop/* > SHA256SUMS"
HARMS = [
    "echo >> shop/customers.parquet",
    "rm shop/customers.parquet",
    "rm manifest.json.sig",
    RELISTED,
    f'{RELISTED}; sed -i "/digest/s/: .*/: \\"$(sha256sum < SHA256SUMS | cut -c1-64)\\",/" man*n',
    "openssl genpkey -algorithm ed25519 | openssl pkey -pubout > ../acme.pub.pem",
]


def test_an_export_is_checked_with_and_without_offtake(tmp_path):
    (ours := tmp_path / "ours").mkdir()
    sqlite(ours / "shop.db", CUSTOMERS)
    shell(KEYS + EXPORT.replace("postgresql://reader@localhost/shop", "shop.db") + VERIFY, ours)
    [row] = pyarrow.parquet.read_table(ours / "export/shop/customers.parquet").to_pylist()
    assert len(bytes.fromhex(row["email"])) == 32
    assert "unchanged" in shell(BY_HAND, ours)
    for number, harm in enumerate(HARMS):
        theirs = shutil.copytree(ours, tmp_path / str(number))
        shell(harm, theirs / "export")
        with pytest.raises(AssertionError):
            shell(BY_HAND, theirs)


def test_a_lake_is_signed_and_checked(tmp_path):
    make_shop(tmp_path)
    save_files(DOCS / "how-to/keep-a-mirror.md", tmp_path)
    assert "Signed by that key" in shell(KEYS + LAKE, tmp_path)


async def test_a_services_export_and_its_audit(tmp_path):
    page = DOCS / "how-to/audit.md"
    with serving(tmp_path) as served:
        async with Caller(served.url, served.token) as http:
            await http.call(201, "POST", "/v1/connections", sqlite_connection(tmp_path, CUSTOMERS))
            job_id = (await http.finish(job(["customers"])))["jobId"]
        shell(FROM_SERVICE.replace("JOB_ID", job_id), tmp_path, OFFTAKE_URL=served.url)
        shown = shell("".join(blocks(page, "sh")), tmp_path)
    assert "0 events" in shell("offtake keys vouch", tmp_path)
    assert blocks(page, "")[0] in shown
    assert "result.downloaded  db/customers.ndjson  by api-token" in shown
