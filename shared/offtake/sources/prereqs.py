"""What a database's owner must do before a source can read. Nothing here is run."""

from typing import cast

from offtake.model.capture import Prerequisite
from offtake.model.connection import MASK, DatabaseConnection
from offtake.model.errors import InvalidInput
from offtake.model.names import path_of
from offtake.sources.model import DeclaredSource


def prerequisites(source: DeclaredSource) -> list[Prerequisite]:
    if source.type != "jdbc":
        raise InvalidInput(f"{source.name} is not a jdbc source, so it has no grants to print.")
    server = cast(DatabaseConnection, source.connect(lambda name: MASK))
    tables = [path_of(each) for each in source.tables or () if not source.settings_of(each).query]
    grants = server.grants(tables) if tables or not source.schemas else []
    if source.schemas:
        grants += server.schema_grants([".".join(path_of(each)) for each in source.schemas])
    if source.queries:
        grants.append("-- Also grant SELECT on each table that the source's queries read.")
    return [
        Prerequisite(
            step="tcp", description=f"Let Offtake reach {server.host} on port {server.port}."
        ),
        Prerequisite(
            step="table_select",
            description=f"As an administrator of {server.database_name}, let"
            f" {server.user_name or ''} read.",
            sql=tuple(grants),
        ),
    ]
