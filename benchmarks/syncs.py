"""Declaring a source, and checking its mirror."""

import json
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
from pyiceberg.table import StaticTable

from benchmarks.checks import WrongOutput
from benchmarks.ways import OFFTAKE
from tests.servers.database import Database

SYNC = (OFFTAKE, "sync", "shop.yaml", "--out", "lake")
MIRROR = {"schema": "shop", "format": "iceberg"}


def declare(folder: Path, connection: dict[str, Any], table: str, **more: object) -> dict[str, Any]:
    spec = {"type": "connection", "connection": "db", "read": {"tables": [table]}, **more}
    source = {"apiVersion": "offtake/v1", "kind": "Source", "metadata": {"name": "shop"}}
    (folder / "shop.yaml").write_text(json.dumps(source | {"spec": spec}))
    (folder / "db.yaml").write_text(json.dumps(connection | {"configName": "db"}))
    return source | {"spec": spec}


def last_manifest(folder: Path) -> dict[str, Any]:
    return json.loads(max(folder.glob("lake/**/_syncs/shop/manifests/*.json")).read_bytes())


def check_not_whole(folder: Path, table: str) -> None:
    """Or the figure would be that of a copy."""
    if (extent := last_manifest(folder)["extents"][table])["whole"]:
        raise WrongOutput(f"{table} was read whole: {extent['reason']}.")


def check_mirror(name: str, metadata: Path, database: Database, table: str) -> None:
    """By the count of rows, and the exact sums of `id` and of `amount`, which changes alter."""
    rows = (
        StaticTable.from_metadata(str(metadata)).scan(selected_fields=("id", "amount")).to_arrow()
    )
    found = f"{len(rows)}|{pc.sum(rows['id'])}|{pc.sum(rows['amount'])}"
    wanted = database.sql(f"SELECT count(*), sum(id), sum(amount) FROM {table}").strip()
    if found != wanted:
        raise WrongOutput(f"{name} left {found}, where the source has {wanted}.")
