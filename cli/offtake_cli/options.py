"""Options and help text that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
# For a command that prints JSON anyway, so that a script can pass --json to any.
AlwaysJson = Annotated[bool, typer.Option("--json", hidden=True)]
SourcePath = Annotated[
    str, typer.Argument(metavar="PATH", help="A source file, or a folder of them.")
]
Out = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="A folder or s3://bucket/prefix.  [default: ./out]"),
]
JobFile = Annotated[
    str | None,
    typer.Argument(metavar="JOB_FILE", help="A job and its connections, as YAML or JSON."),
]
From = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="URL",
        help="In place of a job file: postgresql://, mysql://, mongodb://, oracle://,"
        " sqlserver://, sqlite:///, s3:// or a file's path.",
    ),
]
Tables = Annotated[
    list[str] | None, typer.Option("--table", metavar="NAME", help="A table. Repeat it for more.")
]
All = Annotated[bool, typer.Option("--all", help="Every table and view.")]
Schemas = Annotated[
    list[str] | None,
    typer.Option("--schema", metavar="NAME", help="Every table and view of a schema. Repeatable."),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude",
        metavar="NAME",
        help="Leave a table out of --all or --schema. * is any text. Repeatable.",
    ),
]
Query = Annotated[
    str | None,
    typer.Option("--query", metavar="SQL", help="One SELECT to run on the source, as `query`."),
]
Fields = Annotated[
    list[str] | None,
    typer.Option("--fields", metavar="A,B", help="Only these fields of each --table."),
]
Ordered = Annotated[
    bool,
    typer.Option("--ordered", help="Sort by primary key, so equal data gives equal digests."),
]
Format = Annotated[
    Literal["ndjson", "parquet"] | None,
    typer.Option("--format", help="The files' format.  [default: ndjson]"),
]
Compression = Annotated[
    Literal["none", "gzip", "zstd"] | None,
    typer.Option("--compression", help="By default none for NDJSON, and zstd for Parquet."),
]
Consistency = Annotated[
    Literal["job", "table", "part"] | None,
    typer.Option(
        "--consistency",
        help="What is read from one moment: all tables, each table, or each part. By default job on"
        " PostgreSQL.",
    ),
]
Types = Annotated[
    list[str] | None,
    typer.Option(
        "--type",
        metavar="FIELD=TYPE",
        help="Give a field as TEXT, BIGINT, DECIMAL(12,2), DATE or the like. Repeatable.",
    ),
]
Masks = Annotated[
    list[str] | None,
    typer.Option(
        "--mask",
        metavar="FIELD=RULE",
        help="Mask a field: drop, redact, hash or keepLast:4. Repeatable.",
    ),
]
FileOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        metavar="KEY=VALUE",
        help="How files are read, such as encoding=latin-1 or types.id=BIGINT. Repeatable.",
    ),
]
Sign = Annotated[
    str | None,
    typer.Option(
        "--sign",
        metavar="FILE",
        help="Sign the manifest with this Ed25519 key.  [default: OFFTAKE_SIGNING_KEY]",
    ),
]
Keys = Annotated[
    list[str] | None,
    typer.Option(
        "--key", metavar="FILE", help="Check signatures with these public keys. Repeatable."
    ),
]
Wait = Annotated[
    bool, typer.Option("--wait", help="Wait for the job's end, and exit 1 unless it completes.")
]
Full = Annotated[
    bool, typer.Option("--full", help="Land every row again, and start the cursors afresh.")
]
Compare = Annotated[
    bool,
    typer.Option(
        "--compare",
        help="Compare each mirror with all its source's rows. If they differ, repair it,"
        " and exit 1.",
    ),
]
AcceptDrift = Annotated[
    bool,
    typer.Option("--accept-drift", help="Accept a new shape, a removed model or mask, or a move."),
]


def local_path(argument: str) -> Path:
    """The library is imported late, so that --help does not wait for it."""
    from offtake.store import disk

    return disk.local_path(argument)


def examples(*commands: str) -> str:
    """A command's `epilog`."""
    # The backspace keeps Typer from wrapping the lines.
    return "\n".join(["\b", "Examples:", *(f"  {command}" for command in commands)])


def examples_in(epilog: str | None) -> list[str]:
    """The commands that `examples` was given."""
    return [line.strip() for line in (epilog or "").splitlines()[2:]]
