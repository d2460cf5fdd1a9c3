"""A file that can be read two ways is refused, and each way that the error offers works."""

import pytest

from offtake.model.errors import InexactValue
from tests.cli.commandline import offtake
from tests.files.command import advised, read, refusal, saved
from tests.files.reading import folder, rows

HEROES = 'id\tv\n1\t"Heroes\n2\tLow\n3\tSingle 12"\n'


def values(found):
    return [[*row.values()] for row in found]


@pytest.mark.parametrize(
    ("name", "content", "cause", "readings"),
    [
        (
            "a.tsv",
            HEROES,
            "line 2: a quoted value runs over lines",
            [
                [["1", '"Heroes'], ["2", "Low"], ["3", 'Single 12"']],
                [["1", "Heroes\n2\tLow\n3\tSingle 12"]],
            ],
        ),
        ("a.tsv", 'id\tv\n1\t"Low" (live)\n', "closing quote", [[["1", '"Low" (live)']]]),
        ("a.tsv", 'id\tv\n1\t"Low\n', "never closes", [[["1", '"Low']]]),
        ("a.csv", "id^n\n1^a\n", "one column, or several", [[["1", "a"]], [["1^a"]]]),
        ("a.csv", "id\1n\n1\1a\n", "one column, or several", [[["1", "a"]], [["1\1a"]]]),
        ("a.csv", "id§n\n1§a,b\n", "one column, or several", [[["1", "a,b"]]]),
        ("a.txt", "id n\n1 a\n", "one column, or several", [[["1", "a"]], [["1 a"]]]),
        ("a.csv", "a;b,c\nx;y,z\n", "separated by", [[["x;y", "z"]], [["x", "y,z"]]]),
        ("a.csv", 'id,v\n1,"a \\"big\\" box"\n', "line 2: text follows", [[["1", 'a "big" box']]]),
        (
            "a.tsv",
            "id\tv\n1\ta\\\\b\n2\t\\N\n",
            "line 3: a backslash",
            [[["1", "a\\\\b"], ["2", "\\N"]], [["1", "a\\b"], ["2", None]]],
        ),
        ("a.tsv", "id\tv\n1\ta\\tb\n", "a backslash", [[["1", "a\\tb"]], [["1", "a\tb"]]]),
        ("a.csv", 'id,v\n1,"a\\\nb"\n', "a backslash", [[["1", "a\\\nb"]], [["1", "a\nb"]]]),
        ("a.tsv", 'id\tv\n\\N\t{"a":""}\n', "a backslash", [[["\\N", '{"a":""}']]]),
        ("a.tsv", 'id\tv\n1\t{\\n"a":1}\n', "a backslash", [[["1", '{\\n"a":1}']]]),
        (
            "a.csv",
            "id,name\n1,Ann\n,\n2,Bob\n",
            "line 3: a row with no",
            [[["1", "Ann"], ["2", "Bob"]], [["1", "Ann"], ["", ""], ["2", "Bob"]]],
        ),
        ("a.csv", "a,b\nx,y\n,\n", "line 3: a row with no", [[["x", "y"]]]),
        ("a.tsv", "id\tv\n1\ta\\\tb\\\nc\n", "line 2: the row has 3", [[["1", "a\tb\nc"]]]),
        ("a.csv", "id,v\n1,\\N\n", "a backslash", [[["1", "\\N"]], [["1", None]]]),
        (
            "a.csv",
            "a,b\nx,\n,\n,y\n",
            "line 3: a row with no",
            [[["x", ""], ["", "y"]], [["x", ""], ["", ""], ["", "y"]]],
        ),
        ("a.csv", "a\nx\n\ny\n", "line 3: a row with no", [[["x"], ["y"]], [["x"], [""], ["y"]]]),
        ("a.csv", "a,b\nx,1\nSum,1\n", "a total", [[["x", "1"]], [["x", "1"], ["Sum", "1"]]]),
        (
            "a.csv",
            "Al,2000\nBo,1750\n",
            "header or",
            [[["Al", "2000"], ["Bo", "1750"]], [["Bo", "1750"]]],
        ),
        (
            "a.csv",
            "a,b\n,kg\nx,1\ny,2\n",
            "could be units",
            [[["x", "1"], ["y", "2"]], [["", "kg"], ["x", "1"], ["y", "2"]]],
        ),
        ("a.csv", "Sales, May\nsku,price\na,2\n", "or a title", [[["a", "2"]]]),
        ("a.csv", "city\nKöln\n".encode("cp1252"), "not utf-8", [[["Köln"]]]),
        ("a.csv", "city\nOslo\n".encode("utf-16-le"), "NUL bytes", [[["Oslo"]]]),
        ("a.dat", "id,n\n1,a\n", "names no format", [[["1", "a"]]]),
    ],
)
def test_following_the_advice_works(tmp_path, name, content, cause, readings):
    path = saved(tmp_path / name, content)
    error = refusal(path)
    assert cause in error
    offered = advised(error)[: len(readings)]
    assert [values(read(path, *flags)) for flags in offered] == readings


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        (
            "a.csv",
            "id,path\n1,C:\\Users\\new\n2,\\\\nas\\share\n",
            ["C:\\Users\\new", "\\\\nas\\share"],
        ),
        ("a.csv", 'id,path\n1,C:\\temp\n2,"D:\\"\n', ["C:\\temp", "D:\\"]),
        ("a.csv", 'id,v\n1,"{""a"": ""x\\\\y\\n""}"\n', ['{"a": "x\\\\y\\n"}']),
        ("a.tsv", 'id\tv\n1\t"two\nlines"\n2\t"a\tb"\n', ["two\nlines", "a\tb"]),
        ("a.csv", 'id,v\n1,"Main St\nOslo, Norway"\n', ["Main St\nOslo, Norway"]),
        ("a.csv", "e-mail (work)\na@b.no (old)\n", ["a@b.no (old)"]),
        ("a.csv", "id,name\n1,Ann,\n2,,\n", ["Ann", ""]),
        ("a.csv", "state,2022\nOhio,11756058\nUtah,338\n", ["11756058", "338"]),
        ("a.csv", "a,b\nNA,NA\n1,2\n3,4\n", ["NA", "2", "4"]),
        ("a.csv", "a,b\nx,many\ny,2\nz,4\n", ["many", "2", "4"]),
        ("a.csv", "v\n\ufeffa\n", ["\ufeffa"]),
        ("a.csv", "id,name\r\n1,Ann\r\n,\r\n2,Bob\r\n,", ["Ann", "Bob"]),
        ("a.csv", "\ufeffid,name\n1,Ann\n,\n2,Bob\n", ["Ann", "Bob"]),
        ("a.csv", "id;name\n1;Ann\n;\n2;Bob\n", ["Ann", "Bob"]),
        ("a.csv", "name\nAnn\nBob\n\n\n", ["Ann", "Bob"]),
    ],
)
def test_what_only_resembles_a_doubt_is_read(tmp_path, name, content, wanted):
    assert [row[-1] for row in values(read(saved(tmp_path / name, content)))] == wanted


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
@pytest.mark.parametrize(
    "texts",
    [
        [r"\\nas\reports", r"\\nas\finance"],
        [r"\\server01"],
        [r"C:\temp\new"],
        [r'{"a":"x\"y"}', r'["x\ny\\"]'],
        ["logs\\", "old\\"],
    ],
)
def test_paths_and_json_are_no_sign_of_escapes(tmp_path, name, delimiter, texts):
    lines = [f"id{delimiter}p", *(f"{n}{delimiter}{text}" for n, text in enumerate(texts))]
    assert [row["p"] for row in read(saved(tmp_path / name, "\n".join(lines)))] == texts


def test_naming_an_exports_null_does_not_let_its_doubled_backslashes_through(tmp_path):
    path = saved(tmp_path / "a.tsv", "id\tv\n1\ta\\\\b\n2\t\\N\n")
    assert "a backslash" in refusal(path, "--option", "nullValues=\\N")


def test_a_comma_too_many_on_only_some_rows_may_have_moved_their_values(tmp_path):
    path = saved(tmp_path / "a.csv", "id,name,note\n1,Ann,\n2,Lee, Bo,\n")
    assert "line 3: the row has 4 values" in refusal(path)


def test_a_dump_whose_value_starts_with_a_quote_must_say_what_quotes_are(tmp_path):
    path, escape = saved(tmp_path / "a.tsv", 'id\tv\n1\t"a"\n'), ["--option", "escape=\\"]
    offered = advised(refusal(path, *escape))
    assert [read(path, *escape, *flags)[0]["v"] for flags in offered] == ['"a"', "a"]


def test_an_escape_that_stands_for_nothing_is_not_dropped(tmp_path):
    path = saved(tmp_path / "a.csv", "id,v\n1,C:\\Users\n")
    assert "line 2: an escape is followed" in refusal(path, "--option", "escape=\\")


def test_a_quoted_value_is_never_null(tmp_path):
    path = saved(tmp_path / "a.csv", 'id,v\n1,""\n2,\n3,"NA"\n4,NA\n')
    for flag in ("nullValues=NA,", 'nullValues=[NA, ""]', 'nullValues="NA",""'):
        assert [row["v"] for row in read(path, "--option", flag)] == ["", None, "NA", None]


@pytest.mark.parametrize("name", ["a.csv", "a.ndjson"])
@pytest.mark.parametrize(
    ("encoding", "flags"), [("utf-8-sig", ["--option", "encoding=windows-1252"]), ("utf-16", [])]
)
def test_a_bom_wins_over_the_encoding(tmp_path, name, encoding, flags):
    text = "id\nKöln\n" if name == "a.csv" else '{"id": "Köln"}\n'
    assert read(saved(tmp_path / name, text.encode(encoding)), *flags) == [{"id": "Köln"}]


def test_options_take_any_key_and_reach_a_folders_tables(tmp_path):
    saved(tmp_path / "t/a.csv", "note\n1:2.5\n")
    keys = ["skipLines=1", "delimiter=:", "header=false", "columns=id,v", "types.id=INT"]
    flags = [part for key in (*keys, "types={v: DECIMAL(3,2)}") for part in ("--option", key)]
    assert str(read(tmp_path, "--table", "t", *flags)) == "[{'id': 1, 'v': Decimal('2.50')}]"
    assert "DECIMAL(3,2)" in offtake("discover", tmp_path, *flags).stdout
    assert "2.50" in offtake("preview", "--from", tmp_path / "t/a.csv", *flags).stdout


@pytest.mark.parametrize(
    ("flag", "message"),
    [("delimeter=;", "Did you mean 'delimiter'"), ("quote", "KEY=VALUE"), ("header=no", "header")],
)
def test_a_mistake_in_an_option_is_named(tmp_path, flag, message):
    assert message in refusal(saved(tmp_path / "a.csv", "a\n"), "--option", flag, status=2)


def test_a_path_that_is_too_long_is_named_briefly(tmp_path):
    error = refusal(tmp_path / ("x" * 5000 + ".csv"), status=2)
    assert "File name too long" in error
    assert len(error) < 500


LOCAL = 'id,amount,placed\n1,5,2026-01-31\n2,,\n3,"1,250.50",31/01/2026\n'


@pytest.mark.parametrize(
    "filters",
    [
        {"amount": {"gte": [10]}},
        {"amount": {"in": [1250.5]}},
        {"placed": {"gte": ["2026-01-01"]}},
        {"placed": {"ne": ["2026-01-31"]}},
    ],
)
async def test_a_value_that_a_filter_cannot_compare_fails_unless_another_leaves_it_out(
    tmp_path, filters
):
    connection = folder(tmp_path, {"a.csv": LOCAL})
    with pytest.raises(InexactValue, match=rf"'a\.csv', line 4: .*'{min(filters)}'") as caught:
        await rows(connection, filters=filters)
    assert "1,250" not in str(caught.value)
    assert len(await rows(connection, filters=filters | {"id": {"lt": [3]}})) < 2


async def test_a_fault_far_into_a_file_names_its_line_and_comes_before_later_ones(tmp_path):
    good = f'1,"two\r\nlines{"x" * 90}"\r\n\r\n' * 30_000
    files = {"a.csv": f'id,v\r\n{good}x,y\r\n{good}1,"open'}
    with pytest.raises(InexactValue, match="line 90,002: 'id'"):
        await rows(folder(tmp_path, files, types={"id": "INT"}))


@pytest.mark.parametrize("table", ["id,v\n1,a\n", "name\nAnn\n"])
def test_a_markdown_fence_is_named_and_never_read_as_a_header(tmp_path, table):
    path = saved(tmp_path / "a.csv", f"```csv\n{table}```\n")
    assert "starts with a Markdown fence" in refusal(path)
