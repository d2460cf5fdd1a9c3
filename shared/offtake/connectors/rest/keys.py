"""What identifies a record, and when it changed."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from offtake.connectors.rest.jsonpath import Location, Node, compile_path
from offtake.connectors.rest.resource import Lineage
from offtake.model.names import join_name
from offtake.model.schema import FieldOrigin

_USUAL_IDS = ("id", "uuid", "guid", "gid", "sid", "pk")
_PUNCTUATION = re.compile(r"[\W_]")
# In a URL's path: an id, a template, an extension or a last slash.
_NO_NOUN = re.compile(r"/[^/]*[\d{][^/]*|\.\w+$|/$")
NO_ID = b"null"
# The fields of a child's rows that say which its parent is, and when that changed.
PARENT_ID = "_parent_id"
PARENT_UPDATED_AT = "_parent_updated_at"


class RecordKeys(NamedTuple):
    """As JSON values with exact numbers. None where there is no path, no match or null."""

    id: Any
    updated_at: Any


class KeyPaths(NamedTuple):
    """Where a resource's rows have their id, in parts, and the time that a sync goes by."""

    ids: tuple[str, ...]
    updated_at: str | None

    def of(self, row: bytes) -> RecordKeys:
        root = Node(row)
        parts = [value_at(root, path) for path in self.ids]
        whole = parts and None not in parts
        key = (parts[0] if len(parts) == 1 else parts) if whole else None
        return RecordKeys(key, value_at(root, self.updated_at))


def key_paths(lineage: Lineage) -> KeyPaths:
    extract = lineage[0].fetch.extract
    above = [f"$.{name}" for name in reversed(parent_ids(len(lineage) - 1))]
    return KeyPaths(
        (*above, extract.id_path) if extract.id_path else (),
        f"$.{PARENT_UPDATED_AT}" if follows_parent(lineage) else extract.updated_at_path,
    )


def follows_parent(lineage: Lineage) -> bool:
    """Whether a sync visits only the parents that changed."""
    resource, *above = lineage
    return bool(above and not resource.all_parents and key_paths(above).updated_at)


def parent_ids(ancestors: int) -> list[str]:
    """The fields of a child's rows that name its parent, its parent's parent, and so on."""
    return ["_parent" * depth + "_id" for depth in range(1, ancestors + 1)]


def carried_paths(lineage: Lineage) -> dict[str, str]:
    """The fields that a child's rows start with, and where its parent's record has each."""
    parent, names = lineage[1], parent_ids(len(lineage) - 1)
    own = parent.fetch.extract.id_path or "$.id"
    paths = dict(zip(names, [own, *(f"$.{name}" for name in names[:-1])], strict=True))
    if follows_parent(lineage):
        paths[PARENT_UPDATED_AT] = key_paths(lineage[1:]).updated_at or "$"
    return paths


def copied_fields(lineage: Lineage) -> dict[str, FieldOrigin]:
    parent, origins = lineage[1], {}
    for name, text in carried_paths(lineage).items():
        keys = compile_path(text).keys
        origins[name] = FieldOrigin(table=parent.name, field=join_name(*keys) if keys else None)
    return origins


def value_at(root: Node, path: str | None) -> Any:
    """A path with several matches, such as a key in two parts, gives a list."""
    values = [node.value() for node in compile_path(path).find(root)] if path else []
    return values[0] if len(values) == 1 else values or None


def bare(name: str) -> str:
    return _PUNCTUATION.sub("", name).lower()


def id_keys(node: Node, url_path: str) -> list[str]:
    """The keys that may be an object's own id, the likeliest first. At /orders, order_id is one."""
    noun = bare(_NO_NOUN.sub("", url_path).rpartition("/")[2])
    singulars = (noun, noun[:-1], noun[:-2], re.sub("ies$", "y", noun))
    names = [*_USUAL_IDS, *(f"{each}id" for each in singulars)]
    named = [(key.lower().replace("_", ""), key) for key in node.members]
    return [key for _, key in sorted((names.index(n), key) for n, key in named if n in names)]


def ids_of(records: list[bytes], path: str) -> list[bytes]:
    """Each record's id as it is spelled, or NO_ID."""
    if records and (quick := _quick_ids(path)):
        with suppress(msgspec.ValidationError):  # something on the way to an id is no object
            return quick(b"\n".join(records))
    found = (compile_path(path).find(Node(record)) for record in records)
    return [b",".join(node.raw for node in nodes) or NO_ID for nodes in found]


@lru_cache(maxsize=256)
def _quick_ids(path: str) -> Callable[[bytes], list[bytes]] | None:
    """For a path of plain keys, a decoder that skips the rest of each record."""
    compiled = compile_path(path)
    above, names = compiled.keys[:-1], compiled.keys[-1:] or compiled.names
    if not names:
        return None
    try:
        shape = _shape(names, msgspec.Raw, msgspec.Raw(NO_ID))
        for key in reversed(above):
            shape = _shape((key,), shape, msgspec.field(default_factory=shape))
    except ValueError:  # msgspec cannot match a name that JSON escapes
        return None
    decode = msgspec.json.Decoder(shape).decode_lines
    take: Callable[[Any], Any] = attrgetter(
        *("f0." * len(above) + f"f{n}" for n in range(len(names)))
    )
    if len(names) == 1:
        return lambda lines: b"\n".join(map(take, decode(lines))).split(b"\n")
    absent = b",".join([NO_ID] * len(names))
    return lambda lines: [
        NO_ID if key == absent else key for key in map(b",".join, map(take, decode(lines)))
    ]


def _shape(keys: Location, kind: Any, default: Any) -> Any:
    rename = {f"f{n}": str(key) for n, key in enumerate(keys)}
    fields = [(name, kind, default) for name in rename]
    return msgspec.defstruct("Ids", fields, rename=rename, gc=False)
