"""What a database's owner must do before a source can read. Nothing here is run."""

from offtake.model.capture import CaptureScope, Prerequisite, log_connection
from offtake.model.connection import MASK, Connection, DatabaseConnection
from offtake.model.errors import InvalidInput
from offtake.model.names import path_of
from offtake.sources.model import DeclaredSource


def prerequisites(source: DeclaredSource, stored: Connection | None = None) -> list[Prerequisite]:
    """`stored` is the connection that a source of that type names."""
    server = source.connect(lambda name: MASK) if source.type == "jdbc" else stored
    if source.captures and server:
        log_connection(server)
    if not isinstance(server, DatabaseConnection):
        raise InvalidInput(f"{source.name} is not a jdbc source, so it has no grants to print.")
    tables = [path_of(each) for each in source.tables or () if not source.settings_of(each).query]
    grants = server.grants(tables) if tables or not source.schemas else []
    if source.schemas:
        grants += server.schema_grants([".".join(path_of(each)) for each in source.schemas])
    if source.queries:
        grants.append("-- Also grant SELECT on each table that the source's queries read.")
    steps = [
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
    if source.captures:
        # One with its own `cursor`, even a null one, is not captured.
        own = {name for name, each in source.settings.items() if each.cursor or each.full_copy}
        named = [each for each in source.tables or () if each not in own | source.queries]
        exclude = [*source.exclude, *sorted(own)]
        scope = CaptureScope(source.name, [*map(path_of, named)], source.schemas, exclude)
        steps += log_connection(server).log_prerequisites(scope)
    return steps
