"""The settings that decide which rows a table's name stands for.

A cursor vouches only for rows that could be read when it passed them. Another server, or a request
with another filter, may hold older rows that never landed.
"""

import os
from collections.abc import Mapping
from hashlib import sha256

from offtake.documents import json
from offtake.model.connection import MASK, Connection
from offtake.sources.model import DeclaredSource
from offtake.sync.inventory import SelectedTable

# The manifest is not secret, and a longer digest could confirm a guess at a hidden value.
_DIGITS = 8
# The digests that lakes hold start with these keys, in this order.
_ADDRESS = ("host", "port", "endpoint", "bucket", "container", "prefix")
# The scope of a table that was dropped. It equals no other, so a cursor is not trusted for a table
# that later takes its name.
GONE = ("gone", "gone")


def scope_of(source: DeclaredSource, connection: Connection, relation: str) -> tuple[str, str]:
    """Digests of the server and the request. A secret is part of neither, wherever it is sent."""
    if source.secrets:
        connection = source.connect(lambda name: MASK)
    traits = connection.sync_traits(relation)
    return _digest(_listed(traits.identity)), _digest(traits.request)


def settings_scope(selected: SelectedTable) -> tuple[str, ...]:
    """A digest of its query, fields and filters. Empty without any, as in 0.1.0's lakes."""
    conditions = [(each.field, each.operator, each.values) for each in selected.conditions]
    # Those that a query happens to give are its shape, which may drift like a table's.
    fields = sorted(selected.fields or ()) if selected.settings.fields else []
    settings = [selected.settings.query, fields, conditions]
    return (_digest(settings),) if any(settings) else ()


def address_scope(connection: Connection, relation: str) -> str:
    """The server's digest as 0.1.0 took it, which left out all other keys of a plug-in."""
    identity = connection.sync_traits(relation).identity
    if not isinstance(identity, str):
        known = (*_ADDRESS, "path") if isinstance(identity.get("path"), str) else _ADDRESS
        identity = {key: identity.get(key) for key in known}
    return _digest(_listed(identity))


def _listed(identity: Mapping[str, object] | str) -> object:
    if isinstance(identity, str):
        return identity
    others = dict(identity)
    listed = [others.pop(key, None) for key in _ADDRESS]
    if isinstance(others.get("path"), str):
        # How it is spelled depends on where the command was run.
        listed.append(os.path.realpath(str(others.pop("path"))))
    return [*listed, others] if others else listed


def _digest(settings: object) -> str:
    return sha256(json.canonical(settings)).hexdigest()[:_DIGITS]
