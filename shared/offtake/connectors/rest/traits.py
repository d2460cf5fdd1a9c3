"""What a sync needs to know of a resource."""

from offtake.connectors.rest.checks import SECRET_PARAMETER
from offtake.connectors.rest.jsonpath import compile_path
from offtake.connectors.rest.keys import follows_parent, key_paths
from offtake.connectors.rest.resource import Lineage
from offtake.model.traits import Watermark


def request_of(lineage: Lineage, params: object, shared_query: dict[str, object]) -> list[object]:
    """All that decides which records it has, which a new header or page size does not.

    Lakes keep a digest of this list. Add to it only for keys that are set, or each would be reread.
    """
    resource, *above = lineage
    fetch, query = resource.fetch, shared_query | resource.fetch.query
    return [
        params,
        fetch.path,
        {name: value for name, value in query.items() if not SECRET_PARAMETER.fullmatch(name)},
        fetch.body,
        fetch.extract.records_path,
        resource.initial_watermark,
        resource.params_from and resource.params_from.sql.split(),
        *([request_of(above, None, {}), key_paths(above).updated_at] if above else []),
    ]


def watermark_of(lineage: Lineage) -> Watermark | None:
    paths = key_paths(lineage)
    if paths.updated_at is None:
        return None
    while follows_parent(lineage):
        lineage = lineage[1:]
    initial = lineage[0].initial_watermark
    return Watermark(paths.updated_at, paths.ids, initial, paths.of, _fields(paths.ids))


def _fields(ids: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    fields = []
    for path in map(compile_path, ids):
        if path.keys:
            fields.append(path.keys)
        elif path.names:
            fields += ((name,) for name in path.names)
        else:
            return ()
    return tuple(fields)
