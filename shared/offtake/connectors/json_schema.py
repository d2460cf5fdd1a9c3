"""The JSON Schema of a connection: a union, on `type`, of every type's model."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import DEFAULT_REF_TEMPLATE, models_json_schema

from offtake.connectors.registry import BUILT_IN, source_types

JsonSchema = dict[str, Any]


def connection_schema(
    *others: type[BaseModel], reference: str = DEFAULT_REF_TEMPLATE
) -> tuple[JsonSchema, JsonSchema]:
    """The union, and the definitions that it and `others` need."""
    types = {name: entry.model for name, entry in sorted(source_types().items())}
    references, schema = models_json_schema(
        [(model, "validation") for model in (*types.values(), *others)], ref_template=reference
    )
    by_keys = [
        references[model, "validation"]
        | {"required": ["type"], "properties": {"type": {"const": name}}}
        for name, model in types.items()
    ]
    by_url = {
        "title": "ConnectionByUrl",
        "required": ["url"],
        "properties": {
            "configName": {"type": "string"},
            "type": {"enum": list(BUILT_IN)},
            "url": {"type": "string", "description": "Of a database. Keys beside it win."},
        },
    }
    properties = {"type": {"enum": list(types)}}
    union = {"type": "object", "properties": properties, "oneOf": [*by_keys, by_url]}
    return union, schema["$defs"]
