import json
import os
import subprocess
import sys
from decimal import Decimal

import pyarrow.parquet

from tests.cli.commandline import offtake


def test_the_demo_ignores_any_deployment_and_ends_with_a_verified_folder(tmp_path):
    elsewhere = {"OFFTAKE_STORE": str(tmp_path / "real"), "OFFTAKE_KAFKA": "not a server"}
    for _ in range(2):
        shown = subprocess.run(
            [sys.executable, "-m", "offtake_cli", "demo"],
            cwd=tmp_path,
            env=os.environ | elsewhere,
            capture_output=True,
            text=True,
            check=True,
        )

    out = tmp_path / "offtake-demo"
    assert list(tmp_path.iterdir()) == [out]
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=out, check=True)
    assert json.loads((out / "manifest.json").read_text())["digest"] in shown.stdout
    assert shown.stdout.index("job.accepted") < shown.stdout.index("job.completed")
    assert shown.stderr == ""
    first = pyarrow.parquet.read_table(out / "shop/orders.parquet").to_pylist()[0]
    assert (first["id"], first["amount"]) == (9007199254740993, Decimal("0.37"))
    assert "amount decimal" in shown.stdout
    offtake("verify", out, "--key", out / "demo.pub.pem")
