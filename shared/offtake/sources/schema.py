"""The JSON Schema of a source file, for editors."""

from typing import Any, get_args

from pydantic.json_schema import models_json_schema

from offtake.connectors.registry import BUILT_IN
from offtake.model.base import Model
from offtake.sources.declared import CONNECTION_TYPES, ENGINES
from offtake.sources.model import SourceKind
from offtake.sources.short import SHORT_TYPES
from offtake.sources.spec import Common, Credentials, Envelope, Stored

Schema = dict[str, Any]

_REF: Schema = {"type": "string", "description": "The name of a secret."}
_URL: Schema = {"type": "string", "description": "With no password. Keys beside it win."}


def source_schema() -> Schema:
    types = [*ENGINES.values(), *CONNECTION_TYPES.values()]
    models = {name: BUILT_IN[name].model for name in types}
    listed: list[type[Model]] = [Envelope, Common, Credentials, Stored, *models.values()]
    definitions = models_json_schema([(model, "validation") for model in listed])[1]["$defs"]
    _allow_references(definitions)
    own = {name: definitions.pop(model.__name__)["properties"] for name, model in models.items()}
    database = own["POSTGRESQL"]
    jdbc = {
        **{key: database[key] for key in ("host", "port", "ssl")},
        "engine": {"enum": list(ENGINES)},
        "database": database["databaseName"],
        "credentials": {"$ref": "#/$defs/Credentials"},
        "options": {"type": "object"},
        "url": _URL,
    }
    keys = {kind: own[name] | {"secretRef": _REF} for kind, name in CONNECTION_TYPES.items()}
    keys |= {"jdbc": jdbc, "connection": definitions.pop("Stored")["properties"]}
    keys["s3"] |= {"url": _URL}
    required = {"jdbc": ["read"], "connection": ["connection", "read"]}
    address = ["engine", "host", "port", "database", "credentials"]
    either = {"jdbc": {"anyOf": [{"required": ["url"]}, {"required": address}]}}
    common = definitions.pop("Common")["properties"]
    declared = definitions.pop("Envelope")
    declared["properties"]["spec"] = {
        "oneOf": [
            _object(kind, common | keys[kind], required.get(kind, [])) | either.get(kind, {})
            for kind in get_args(SourceKind)
        ]
    }
    entries = [
        _object(kind, {key: {} for key in ("name", *short.keys, *short.others)}, ["name"])
        for kind, short in SHORT_TYPES.items()
    ]
    short = {
        "type": "object",
        "properties": {"version": {}, "sources": {"type": "array", "items": {"oneOf": entries}}},
        "required": ["sources"],
        "additionalProperties": False,
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Source",
        "oneOf": [declared, short],
        "$defs": definitions,
    }


def _object(kind: str, keys: Schema, required: list[str]) -> Schema:
    properties = {key: value for key, value in keys.items() if key != "configName"}
    return {
        "type": "object",
        "properties": properties | {"type": {"const": kind}},
        "required": ["type", *required],
        "additionalProperties": False,
    }


def _allow_references(node: object) -> None:
    """A secret may be `{secretRef: NAME}`, and a number may be `${NAME}`."""
    if isinstance(node, dict):
        for child in node.values():
            _allow_references(child)
        if node.get("format") == "password":
            node.update(type=["string", "object"], properties={"secretRef": _REF})
        elif node.get("type") == "integer" and "const" not in node:
            node.update(type=["integer", "string"], pattern=r"\$\{")
        elif isinstance(keys := node.get("properties"), dict) and "type" in keys:
            secrets = [key for key, value in keys.items() if value.get("format") == "password"]
            if secrets:
                keys["secretRef"] = _REF
                node["required"] = [key for key in node.get("required", ()) if key not in secrets]
    elif isinstance(node, list):
        for child in node:
            _allow_references(child)
