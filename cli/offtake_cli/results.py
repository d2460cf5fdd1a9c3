"""How a finished result is shown."""

from offtake.model.manifest import Manifest
from offtake_cli import output


def list_objects(manifest: Manifest, where: str) -> None:
    rows = [
        (
            f"{where.rstrip('/')}/{entry.path}",
            output.count(entry.row_count, "row"),
            output.size(entry.size_bytes),
        )
        for entry in manifest.objects
    ]
    output.line(*output.columns(rows, right=(1, 2)))


def totals(manifest: Manifest) -> str:
    count = len({(entry.config_name, entry.table) for entry in manifest.objects})
    tables = output.count(count, "table")
    if any(entry.part for entry in manifest.objects):
        tables += f" ({output.count(len(manifest.objects), 'part')})"
    return f"{output.count(manifest.row_count, 'row')} of {tables}"


def warn(manifest: Manifest) -> None:
    for warning in manifest.warnings:
        output.note(f"Warning: {warning}")
