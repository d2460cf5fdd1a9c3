"""RFC 9535 JSONPath over JSON that stays unparsed, so that what is found keeps its bytes."""

import io
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import msgspec

from offtake.connectors.records.size import has_too_many_values, too_many_values
from offtake.documents import json
from offtake.documents.raw import elements, json_type, members
from offtake.model.errors import TooLarge
from offtake.model.limits import MAX_ROW_VALUES

Location = tuple[str | int, ...]

_value = msgspec.json.Decoder(msgspec.Raw).decode
# The library compares only floats. These values find places and are not kept, so 1e999 may be inf.
_rounded = msgspec.json.Decoder(float_hook=float).decode
# In one reply. Each takes some 600 bytes beside its text.
MAX_MATCHES = 500_000


class Node:
    """A JSON value, split into its children on first use."""

    def __init__(self, raw: msgspec.Raw | bytes) -> None:
        self.raw = raw
        self.type = json_type(raw)
        self.from_lines = False
        self._children: dict[str | int, Node] = {}

    @classmethod
    def checked(cls, text: bytes) -> "Node":
        """Splitting a large value checks it too, which saves a pass over it."""
        if text.startswith(b"{"):
            (node := cls(text)).members = members(text)
        elif text.startswith(b"["):
            (node := cls(text)).elements = elements(text)
        else:
            node = cls(_value(text))
        return node

    @classmethod
    def of_lines(cls, text: bytes) -> "Node":
        """NDJSON, as an array of its values."""
        lines = (line for line in io.BytesIO(text) if not line.isspace())
        values = [*map(_value, islice(lines, MAX_ROW_VALUES))]
        if next(lines, None):
            raise too_many_values("A reply in NDJSON", "Read the resource in pages.")
        node = cls(b"[%s]" % b",".join(values))
        node.elements, node.from_lines = values, True
        return node

    @cached_property
    def members(self) -> dict[str, msgspec.Raw]:
        return members(self.raw) if self.type == "object" else {}

    @cached_property
    def elements(self) -> list[msgspec.Raw]:
        return elements(self.raw) if self.type == "array" else []

    @property
    def empty(self) -> bool:
        if self.type in ("object", "array"):
            return not (self.members or self.elements)
        return bytes(self.raw) in (b"null", b'""')

    def value(self) -> Any:
        return json.loads(bytes(self.raw))

    def child(self, key: str | int) -> "Node | None":
        if key not in self._children:
            try:
                raw = self.members[key] if isinstance(key, str) else self.elements[key]
            except LookupError:
                return None
            self._children[key] = Node(raw)
        return self._children[key]

    def at(self, location: Location) -> "Node | None":
        node: Node | None = self
        for key in location:
            node = node and node.child(key)
        return node


def spell(location: Location) -> str:
    return "$" + "".join(
        f".{key}" if str(key).isidentifier() else f"[{msgspec.json.encode(key).decode()}]"
        for key in location
    )


def same(value: object, wanted: object) -> bool:
    """As JSON values, where false is not 0."""
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)


class JsonPath:
    def __init__(self, text: str) -> None:
        import jsonpath_rfc9535 as library
        from jsonpath_rfc9535 import selectors

        self.text = text
        try:
            self._query = library.compile(text)
        except (library.JSONPathError, RecursionError, ValueError, OverflowError):
            start = "" if text.startswith("$") else " It starts with $."
            raise ValueError(
                f"Not a valid JSONPath.{start} Write it like $.data.items, $.data[-1].id or"
                " $['@odata.nextLink']."
            ) from None
        chosen: list[Any] = [each for part in self._query.segments for each in part.selectors]
        # Whether it can take some of an array's elements and leave others.
        self.thins = any(
            isinstance(each, selectors.FilterSelector | selectors.SliceSelector) for each in chosen
        )
        # The keys that lead to the records' array, or to the last object above several of them.
        self.stem: Location = ()
        for part in self._query.segments:
            first = part.selectors[0]
            named = len(part.selectors) == 1 and isinstance(first, selectors.NameSelector)
            if not named or str(part).startswith(".."):
                break
            self.stem += (chosen[len(self.stem)].name,)
        # Set when it takes several members of the root and nothing else, as a key in parts does.
        self.names: tuple[str, ...] = ()
        if len(self._query.segments) == 1 and not text.startswith("$.."):
            names = tuple(each.name for each in chosen if isinstance(each, selectors.NameSelector))
            self.names = names if len(names) == len(chosen) else ()
        # Set when the path names one place, which can be found without parsing the rest.
        self.location: Location | None = None
        if self._query.singular_query():
            self.location = tuple(
                each.name if isinstance(each, selectors.NameSelector) else each.index
                for each in chosen
            )

    @property
    def keys(self) -> tuple[str, ...]:
        """Empty unless it is nothing but keys, as `$.owner.id` is."""
        return tuple(map(str, self.stem)) if self.location == self.stem else ()

    def find(self, root: Node) -> list[Node]:
        locations = [self.location] if self.location is not None else self._locate(root)
        return [node for location in locations if (node := root.at(location))]

    def finds_nothing_rightly(self, root: Node) -> bool:
        """Given no match: whether a wildcard or filter was reached and had nothing to take."""
        if self.location is not None:
            return False
        segments = self._query.segments
        for count in reversed(range(len(segments))):
            reached = JsonPath("$" + "".join(map(str, segments[:count]))).find(root)
            if reached:
                step = JsonPath(f"${segments[count]}")
                lists = step.location is None and not step.text.startswith("$..")
                return lists and (step.thins or all(node.empty for node in reached))
        return False

    def _locate(self, root: Node) -> list[Location]:
        from jsonpath_rfc9535 import JSONPathError

        fix = "Name the array itself, with no wildcard or filter, or read it in smaller pages."
        if has_too_many_values(bytes(root.raw)):
            raise too_many_values(f"A reply that is searched for {self.text}", fix)
        try:
            found = islice(self._query.finditer(_rounded(root.raw)), MAX_MATCHES + 1)
            locations = [each.location for each in found]
        except JSONPathError:
            raise RecursionError from None
        if len(locations) > MAX_MATCHES:
            raise TooLarge(f"{self.text} has over {MAX_MATCHES:,} matches in one reply.", fix=fix)
        return locations


@lru_cache(maxsize=1024)
def compile_path(text: str) -> JsonPath:
    return JsonPath(text)
