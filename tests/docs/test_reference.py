"""The generated pages match the code, and the others use no name that the code lacks."""

import re
import runpy
import shlex

import pytest
import typer

from offtake_cli.main import app
from offtake_cli.options import examples_in
from tests.docs.manual import DOCS, PAGES, ROOT, blocks, name_of, text_of

GENERATED = runpy.run_path(str(DOCS / "generate.py"))["PAGES"]
COMMAND = typer.main.get_command(app)
# A name that ends in _ is a prefix, and is left out.
VARIABLE = r"\b(?:OFFTAKE|ENGINE)_[A-Z0-9_]*[A-Z0-9]\b"


@pytest.mark.parametrize("page", GENERATED)
def test_a_generated_page_is_current(page):
    assert text_of(DOCS / page) == GENERATED[page](), "Run `python docs/generate.py`."


def unlisted(names):
    listed = set(re.findall(VARIABLE, text_of(DOCS / "reference/settings.md")))
    return {name for name in names - listed if not name.startswith("OFFTAKE_SECRET_")}


def test_every_variable_in_the_code_is_on_the_settings_page():
    files = [file for top in ("shared", "services", "cli") for file in (ROOT / top).rglob("*.py")]
    names = {name for file in files for name in re.findall(VARIABLE, text_of(file))}
    assert "OFFTAKE_TRACEBACK" in names
    assert unlisted(names) == set(), "Add it to docs/generate.py, and run that."


def test_every_variable_in_the_manual_is_a_setting():
    names = {name for page in PAGES for name in re.findall(VARIABLE, text_of(page))}
    assert {name for name in unlisted(names) if "_TEST_" not in name} == set()


def command_lines(page):
    for block in blocks(page, "sh"):
        joined = block.replace("\\\n", "")
        for line in re.findall(r"(?m)(?:^|[ (/])offtake ((?:'[^'\n]*'|[^\n|>)])*)", joined):
            yield shlex.split(line, comments=True)


@pytest.mark.parametrize("page", [p for p in PAGES if any(command_lines(p))], ids=name_of)
def test_every_command_line_parses(page):
    """This covers the examples of --help too, as commands.md holds them all."""
    for words in command_lines(page):
        command = COMMAND
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        if words not in (["--help"], ["--version"]):
            assert not hasattr(command, "commands"), words
            command.make_context(command.name, words)


def test_every_command_and_group_has_an_example_of_its_own():
    waiting = [("offtake", COMMAND)]
    while waiting:
        name, command = waiting.pop()
        assert any(name in each for each in examples_in(command.epilog)), name
        waiting += [(f"{name} {n}", child) for n, child in getattr(command, "commands", {}).items()]
