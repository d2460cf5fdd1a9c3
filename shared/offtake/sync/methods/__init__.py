"""The ways to find the rows of a table that have not landed. `base.Method` says what each does."""

from pkgutil import resolve_name

from offtake.sync.methods.base import Method
from offtake.sync.records import Input


def method_of(table: Input) -> Method:
    """Each is imported on first use, since that of files brings a connector with it."""
    name: str = table.state.method
    if table.mirrored and name == "files":
        name = "mirrored_files"
    kind = resolve_name(f"{__name__}.{name}:{name.title().replace('_', '')}Method")
    method: Method = kind(table)
    return method
