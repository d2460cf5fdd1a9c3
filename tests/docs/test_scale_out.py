"""The commands and the job of the page on parts."""

import json

import yaml

from offtake.model.job import JobRequest
from tests.cli.commandline import make_shop
from tests.docs.manual import DOCS, blocks, shell

PAGE = DOCS / "how-to/scale-out.md"


def test_a_table_is_exported_in_parts(tmp_path):
    make_shop(tmp_path)
    for commands, held in zip(blocks(PAGE, "sh"), ("table", "part", "part"), strict=True):
        shell(commands, tmp_path)
        objects = json.loads((tmp_path / "out/manifest.json").read_bytes())["objects"]
        assert [(it["path"], it["consistency"]) for it in objects] == [
            (f"shop/orders/part-0000{number}.ndjson", held) for number in range(3)
        ]
    assert JobRequest.parse(yaml.safe_load(blocks(PAGE, "yaml")[0]), "job").parts == 32
