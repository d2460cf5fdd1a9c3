"""The models in `ingest/` beside a source's file: whose they are, and what they read."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from offtake.model.errors import InvalidInput
from offtake.model.names import join_name, path_of, suggest
from offtake.sources.findings import LintFinding, findings_of
from offtake.sources.folders import folders
from offtake.sources.model import DeclaredSource, IngestModel, landing_name
from offtake.sql_models.files import read_sql
from offtake.sql_models.model import BadModel, Sql
from offtake.sql_models.query import Names, Reference

INGEST = "ingest"


def model_files(folder: Path) -> list[Path]:
    root = folder / INGEST
    files = (file for each in (folders(root) if root.is_dir() else ()) for file in each.iterdir())
    return sorted(f for f in files if f.suffix.lower() == ".sql" and not f.name.startswith("."))


def attach_models(
    folder: Path, sources: Sequence[DeclaredSource], names: Collection[str]
) -> tuple[list[DeclaredSource], list[LintFinding]]:
    """`names` are of every source declared in the folder, of which `sources` may be only some."""
    by_name = {source.name: source for source in sources}
    findings = []
    for file in model_files(folder):
        try:
            text = read_sql(file, file.relative_to(folder).as_posix())
            model = IngestModel(file=text.file, sql=text.sql, name=file.stem)
            if source := by_name.get(_owner(model, names)):
                by_name[source.name] = _with_model(source, model)
        except BadModel as error:
            fix = error.fix or ""
            findings.append(LintFinding((), error.detail, str(file), error.line, error.rule, fix))
        except InvalidInput as error:
            findings += findings_of(error, str(file), "syntax", "Correct the file.")
    for source in by_name.values():
        findings += _collisions(folder, source)
    return [*by_name.values()], findings


def tables_read(
    source: DeclaredSource, model: Sql, tables: Sequence[str]
) -> dict[str, list[Names]]:
    """Those of `tables` that the model reads, each with the model's spellings of it."""
    _check(source, model)
    found: dict[str, list[Names]] = {}
    for reference in model.query().tables:
        found.setdefault(_table(source, model, reference, tables), []).append(reference.name)
    # In a mirror, every model gets all rows.
    is_partial = not source.land.is_mirror and any(map(source.cursor_of, found))
    for harm, position in model.query().whole_input if is_partial else ():
        cause = f"{source.name} is incremental, and {harm}."
        fix = "Do this in the lake, or give each table that it reads `cursor: null`."
        raise BadModel(model, position, cause, fix, "model-incremental")
    return found


def shared_folders(sources: Iterable[DeclaredSource]) -> Iterator[tuple[str, str, str]]:
    """Two sources' names and a folder that both land in, as far as is known without connecting."""
    owners: dict[str, str] = {}
    for source in sources:
        for name in [*_landed_as_they_are(source), *(model.output for model in source.models)]:
            folder = f"{source.land.folder}/{name}"
            # Some file systems ignore case.
            if (owner := owners.setdefault(folder.lower(), source.name)) != source.name:
                yield owner, source.name, folder


def _owner(model: Sql, names: Collection[str]) -> str:
    references, owners = model.query().tables, []
    if not references:
        fix = "Read one, as in FROM my_source or FROM my_source.my_table."
        raise BadModel(model, None, "This model names no source.", fix, "model-source")
    for reference in references:
        word = reference.name[0]
        # A hyphen would need quotes, so an underscore may stand for it.
        spelled = [name for name in names if name.lower() == word.lower()]
        spelled = spelled or [name for name in names if _plain(name) == word.lower()]
        if len(spelled) != 1:
            listed = ", ".join(sorted(map(_plain, names)))
            fix = f"Start a table's name with its source's: {listed}."
            fix = suggest(word, map(_plain, names)).strip() or (fix if names else "Declare it.")
            cause = f"No file beside {INGEST}/ declares a source {word!r}."
            raise BadModel(model, reference.position, cause, fix, "model-source")
        owners += spelled
        if owners[0] != owners[-1]:
            cause = f"A model reads one source, and this reads {owners[0]} and {owners[-1]}."
            fix = "Land each, and join them in the lake."
            raise BadModel(model, reference.position, cause, fix, "model-source")
    return owners[0]


def _check(source: DeclaredSource, model: Sql) -> None:
    query = model.query()
    _owner(model, [source.name])
    if query.variable:
        raise model.unfilled(query.variable)
    for name, position in query.parameters.items():
        raise BadModel(model, position, f"Nothing gives ${name} a value.", "Write the value.")


def _with_model(source: DeclaredSource, model: IngestModel) -> DeclaredSource:
    _check(source, model)
    tables = source.tables
    if source.namespace is not None:
        named = (_in_namespace(source, model, each) for each in model.query().tables)
        tables = tuple(sorted({*(tables or ()), *(join_name(*path) for path in named)}))
    elif (listed := _listed(source)) is not None:
        tables_read(source, model, listed)
    return source.model_copy(update={"models": (*source.models, model), "tables": tables})


def _listed(source: DeclaredSource) -> Sequence[str] | None:
    """Its tables, where they are known without connecting."""
    if source.schemas:
        return None
    own = source.connection or {}
    named = [*(each["name"] for each in own.get("resources", ())), *own.get("tables", ())]
    return source.tables or [*map(str, named)] or None


def _in_namespace(source: DeclaredSource, model: Sql, reference: Reference) -> Names:
    if len(reference.name) not in (2, 3):
        cause, fix = f"Say which table of {source.name}.", f"Write {reference.name[0]}.my_table."
        raise BadModel(model, reference.position, cause, fix, "model-table")
    return (source.namespace or "", *reference.name[1:])[-2:]


def _table(source: DeclaredSource, model: Sql, reference: Reference, tables: Sequence[str]) -> str:
    wanted = reference.name[1:]
    if source.namespace is not None:
        wanted = _in_namespace(source, model, reference)

    def ending(table: str) -> Names:
        return _path(source, table)[-len(wanted) :] if wanted else ()

    matches = [table for table in tables if ending(table) == wanted]
    matches = matches or [table for table in tables if _folded(ending(table)) == _folded(wanted)]
    if len(matches) == 1:
        return matches[0]
    own = [_path(source, table)[-1] for table in matches or tables]
    written = [f"{reference.name[0]}.{name}" for name in own]
    if matches:
        cause = f"{'.'.join(reference.name)} could be any of {len(matches):,} tables."
    else:
        cause = f"{source.name} has no table{f' {wanted[-1]!r}' if wanted else ''} to read."
    fix = f"Write one of {', '.join(written[:10])}." if written else "Check the source's keys."
    hint = suggest(wanted[-1], own).strip() if wanted and not matches else ""
    raise BadModel(model, reference.position, cause, hint or fix, "model-table")


def _landed_as_they_are(source: DeclaredSource) -> dict[str, str]:
    listed = (_listed(source) if source.namespace is None else None) or ()
    read = {t for model in source.models if listed for t in tables_read(source, model, listed)}
    names = {t: source.settings_of(t).lands_as or _path(source, t)[-1] for t in listed}
    return {
        landing_name(name, qualified=False): f"the table {table!r}"
        for table, name in names.items()
        if table not in read
    }


def _collisions(folder: Path, source: DeclaredSource) -> Iterable[LintFinding]:
    landed = _landed_as_they_are(source)
    for model in source.models:
        if (other := landed.setdefault(model.output, model.file)) != model.file:
            detail = f"This and {other} would both land as {model.output!r}."
            yield LintFinding(
                (), detail, str(folder / model.file), None, "table-collision", "Rename it."
            )


def _path(source: DeclaredSource, table: str) -> Names:
    """A file's or a resource's name has no parts, whatever dots it has."""
    return path_of(table) if source.type in ("jdbc", "connection") else (table,)


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")


def _folded(names: Names) -> list[str]:
    return [*map(_plain, names)]
