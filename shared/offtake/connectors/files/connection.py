"""The three places that files live in."""

import glob
import re
import stat
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field, model_validator

from offtake.connectors.files.endings import is_readable, split_ending
from offtake.connectors.files.pattern import PARTITION
from offtake.connectors.files.table import FileOptions, FileTable
from offtake.model.connection import Connection, Secret, Text, config_name_from, origin_of
from offtake.model.errors import InvalidInput, OfftakeError
from offtake.model.job import Name
from offtake.model.traits import Traits


def _shaped(pattern: str, wanted: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(wanted)
        return text

    return AfterValidator(check)


def _endpoint(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[@?#\s\\]", url):
        raise ValueError("Give a URL such as https://s3.example.com, with no user or query.")
    return url


def _folder(prefix: str) -> str:
    if ".." in prefix.split("/"):
        raise ValueError("A prefix cannot hold `..`.")
    return f"{prefix.strip('/')}/".lstrip("/")


Prefix = Annotated[str, AfterValidator(_folder)]
BucketName = Annotated[
    Text, _shaped(r"[\w.-]{1,255}", "Give only the name, with no scheme or path.")
]
# The keys that say where the files are.
_WHERE = {"path", "endpoint", "bucket", "container", "prefix"}
_MAX_SHOWN = 300


class FileSetConnection(Connection):
    tables: dict[Name, FileTable] = Field(
        default={}, description="Left out, each file and each folder at the top is a table."
    )
    options: FileOptions = Field(
        default=FileOptions(), description="Keys for every table that does not set them itself."
    )

    def sync_traits(self, relation: str) -> Traits:
        table = self.tables.get(relation)
        keys = (table.under(self.options) if table else self.options).recorded()
        match = {"match": table.match} if table else {}
        return Traits(
            self.model_dump(include=_WHERE, by_alias=False),
            request=[match | keys] if match or keys else [],
            file_options=keys,
        )

    def table_above(self) -> Self | None:
        """A connection to the root of a lake's table, if this one's folder could lie inside one."""
        key, folder = self._own_folder()
        names = folder.rstrip("/").split("/")
        inside = [*takewhile(lambda name: name == "data" or "=" in name, reversed(names))]
        above = "".join(f"{name}/" for name in names[: len(names) - len(inside)])
        return self.model_copy(update={key: above}) if inside else None

    def with_one_table(self, match: str) -> Self:
        """Named after its folder."""
        key, own = self._own_folder()
        folder, partitions = _above_partitions(own.rstrip("/"))
        name = folder.rpartition("/")[2] or self.config_name
        where = f"{folder}/" if folder or key == "path" else ""
        tables = {name: FileTable(match=partitions + match)}
        return self.model_copy(update={key: where, "tables": tables})

    def _own_folder(self) -> tuple[str, str]:
        """The key that names it, and its whole path."""
        return "prefix", self.model_dump(include={"prefix"})["prefix"]


class FilesConnection(FileSetConnection):
    type: Literal["FILES"] = "FILES"
    path: Text = Field(description="The folder that holds the files.")

    def redirects_secrets(self, updated: Self) -> bool:
        return False

    def _own_folder(self) -> tuple[str, str]:
        return "path", Path(self.path).expanduser().resolve().as_posix()

    @classmethod
    def from_url(cls, url: str, table_names: tuple[str, ...] = ()) -> Self:
        path = Path(unquote(url.partition("://")[2]))
        try:
            is_file = not stat.S_ISDIR(path.stat().st_mode)
        except (OSError, ValueError) as error:
            if "*" not in str(path):
                raise _not_there(path, error) from None
            is_file = False
        if is_file and not table_names and len(sheets := _sheets(path)) > 1:
            table_names = sheets
        folder, keys = _located(path.as_posix(), table_names, is_file=is_file)
        return cls.parse({"path": folder or "/"} | keys, "path")


class S3Connection(FileSetConnection):
    type: Literal["S3"] = "S3"
    bucket: BucketName
    prefix: Prefix = Field("", description="The folder that holds the files.")
    region: Annotated[Text, _shaped(r"[a-zA-Z0-9-]+", "Give one such as eu-west-1.")] | None = None
    endpoint: Annotated[Text, AfterValidator(_endpoint)] | None = None
    access_key_id: Text | None = None
    secret_access_key: Secret | None = None
    session_token: Secret | None = None

    @model_validator(mode="after")
    def _whole_key(self) -> Self:
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("Give both accessKeyId and secretAccessKey, or neither.")
        return self

    def secret_hosts(self) -> list[str]:
        return [origin_of(self.endpoint) if self.endpoint else "Amazon S3"]

    def first_host(self) -> str | None:
        return urlsplit(self.endpoint).hostname if self.endpoint else None

    def redirects_secrets(self, updated: Self) -> bool:
        # The bucket and the region are parts of the host's name.
        where = {"endpoint", "bucket", "region"}
        return self.model_dump(include=where) != updated.model_dump(include=where)

    @classmethod
    def from_url(cls, url: str, table_names: tuple[str, ...] = ()) -> Self:
        path = url.partition("://")[2]
        is_file = "/" in path and "*" not in path and is_readable(path)
        folder, keys = _located(path, table_names, is_file=is_file)
        bucket, _, prefix = folder.partition("/")
        if "@" in bucket:
            raise InvalidInput(
                "An s3:// URL takes no credentials.",
                fix="Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            )
        return cls.parse({"bucket": bucket, "prefix": prefix} | keys, "URL")


class AzureBlobConnection(FileSetConnection):
    type: Literal["AZURE_BLOB"] = "AZURE_BLOB"
    connection_string: Secret
    container: Annotated[Text, _shaped(r"\$?[a-z0-9-]+", "Give only the container's name.")]
    prefix: Prefix = Field("", description="The folder that holds the files.")

    def redirects_secrets(self, updated: Self) -> bool:
        """The address is inside the secret, so neither changes without the other."""
        return False


def _not_there(path: Path, error: Exception) -> InvalidInput:
    shown = str(path) if len(str(path)) <= _MAX_SHOWN else f"{str(path)[:_MAX_SHOWN]}…"
    if isinstance(error, OSError) and not isinstance(error, FileNotFoundError | NotADirectoryError):
        return InvalidInput(f"{shown!r} cannot be opened: {error.strerror}.", fix="Check the path.")
    return InvalidInput(f"There is no file or folder {shown!r}.", fix="Check the path.")


def _sheets(path: Path) -> tuple[str, ...]:
    """None of a file that is no workbook. Whoever reads it reports its faults."""
    if split_ending(path.name)[1] == "xlsx" and path.is_file():
        from offtake.connectors.files.workbook import sheet_names  # openpyxl is slow to import

        with suppress(OSError, OfftakeError), path.open("rb") as stream:
            return tuple(sheet_names(path.name, stream))
    return ()


def _above_partitions(folder: str) -> tuple[str, str]:
    """`sales/year=2026` as `sales` and the pattern `year=2026/`, in which it gives its field."""
    names = folder.split("/")
    above = len(names) - len([*takewhile(PARTITION.fullmatch, reversed(names))])
    return "/".join(names[:above]), "".join(f"{glob.escape(name)}/" for name in names[above:])


def _located(path: str, names: tuple[str, ...], *, is_file: bool) -> tuple[str, dict[str, Any]]:
    """The folder of a file, a pattern or a folder, and the name and tables that go with it."""
    if is_file:
        folder, _, file = path.rpartition("/")
        name, match = split_ending(file)[0], glob.escape(file)
    elif "*" in path:
        folder = path.partition("*")[0].rpartition("/")[0]
        name, match = folder.rpartition("/")[2] or "files", path[len(folder) + 1 :]
    else:
        return path, {"configName": config_name_from(path.rstrip("/").rpartition("/")[2])}
    folder, partitions = _above_partitions(folder)
    match = partitions + match
    if names and split_ending(match)[1] == "xlsx":
        tables = {each: {"match": match, "sheet": each} for each in names}
        return folder, {"configName": config_name_from(name), "tables": tables}
    if len(set(names)) > 1:
        raise InvalidInput("A file or a pattern is one table.", fix="Give at most one --table.")
    tables = {names[0] if names else name: {"match": match}}
    return folder, {"configName": config_name_from(name), "tables": tables}
