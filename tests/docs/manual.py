"""The manual's pages, and their code blocks."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.cluster.process import environment

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return _FENCED.sub("", text_of(page))


def blocks(page, language):
    return [code for kind, code in _FENCED.findall(text_of(page)) if kind == language]


def shell(script, folder, **variables):
    """Run a block as a reader would, with this Python's `offtake`. Returns its stdout."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    env = environment({"PATH": path, "NO_PROXY": "127.0.0.1"} | variables)
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def save_files(page, folder):
    """Save each YAML block under the name that its first line gives."""
    for text in blocks(page, "yaml"):
        file = folder / text.splitlines()[0].removeprefix("# ")
        file.parent.mkdir(exist_ok=True)
        file.write_text(text, encoding="utf-8")
