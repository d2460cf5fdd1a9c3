"""What `sync` and the `source` commands share: the sources that a path stands for."""

from offtake.destinations.bronze import Lake, Landing
from offtake.local.sources import loaded_from
from offtake.model.errors import InvalidInput
from offtake.model.ids import DEFAULT_TENANT
from offtake.sources.files import Declared
from offtake_cli import output


def declared_in(path: str, *, secrets: bool = True, empty_ok: bool = False) -> list[Declared]:
    """Refuses with every error at once, and shows the warnings."""
    loaded = loaded_from(path, secrets=secrets, empty_ok=empty_ok)
    declared = loaded.valid()
    for finding in loaded.findings:
        output.note(str(finding))
    return declared


def chosen_in(
    path: str, name: str | None, *, only_one: bool, secrets: bool = False
) -> list[Declared]:
    declared = declared_in(path, secrets=secrets)
    chosen = [each for each in declared if name in (None, each.source.name)]
    if not chosen or (only_one and len(chosen) > 1):
        names = ", ".join(each.source.name for each in declared)
        raise InvalidInput("Say which source, with --source.", fix=f"Choose from {names}.")
    return chosen


def landing_of(lake: Lake, declared: Declared) -> Landing:
    return Landing(lake, DEFAULT_TENANT, declared.source.name, declared.source.land)
