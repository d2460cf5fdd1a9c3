"""Where two decimals need over 38 digits between them, DuckDB silently drops the longer fraction.

It does so in a union, a CASE, COALESCE, IN and more, but always by a cast that its plan shows.
"""

from collections.abc import Iterator

from offtake.model.errors import InexactValue
from offtake.sql_models.query import Query
from offtake.sql_models.walk import Node, nodes


def refuse_rounding(plan: Node, query: Query) -> None:
    for node in nodes(plan):
        if node.get("type") != "OPERATOR_CAST":
            continue
        position = node["query_location"]
        for had, kept in _scales(node["arguments"][0], node["return_type"]):
            asked = str(kept) in query.casts.get(position, ())
            if kept < had and not (asked or _ends_in_zeros(node, had - kept)):
                raise InexactValue(
                    f"{query.model.place(position)}: DuckDB would round a decimal of {had} places"
                    f" to {kept}, to give it one type with another.",
                    fix=f"Cast the one with fewer places to DECIMAL(38, {had}), or round the"
                    " other.",
                )


def _scales(source: Node, target: Node) -> Iterator[tuple[int, int]]:
    """Each decimal's places before and after a cast. Structs match by name if both have names."""
    had, kept = source["type_info"] or {}, target["type_info"] or {}
    both = had.keys() & kept.keys()
    if "scale" in both:
        yield had["scale"], kept["scale"]
    elif "child_type" in both:
        yield from _scales(had["child_type"], kept["child_type"])
    elif "child_types" in both:
        named = all(each["first"] for each in (*had["child_types"], *kept["child_types"]))
        before, after = (
            {each["first"].lower() if named else at: each["second"] for at, each in enumerate(side)}
            for side in (had["child_types"], kept["child_types"])
        )
        for key in filter(after.__contains__, before):
            yield from _scales(before[key], after[key])


def _ends_in_zeros(cast: Node, places: int) -> bool:
    """As a constant such as 0.00 does."""
    digits = cast["children"][0].get("value", {}).get("value")
    return isinstance(digits, int) and digits % 10**places == 0
