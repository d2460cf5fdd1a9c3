"""From a file or a folder to its sources, and to every finding about them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from offtake.connectors.registry import parse_keys, url_as_keys
from offtake.documents import document as documents
from offtake.documents.document import UserDocument
from offtake.documents.yaml import KeyPath
from offtake.model.connection import Connection
from offtake.model.errors import InvalidInput, NotFound
from offtake.model.names import suggest
from offtake.sources.declared import beside, compile_declared
from offtake.sources.findings import Linter, LintFinding, Severity, findings_of
from offtake.sources.folders import folders
from offtake.sources.ingest import attach_models, model_files, shared_folders
from offtake.sources.model import DeclaredSource, Secrets
from offtake.sources.own_connection import holds_secret
from offtake.sources.short import SHORT_TYPES, compile_short
from offtake.sources.spec import API_VERSIONS
from offtake.sql_models.files import with_calculated_models

_ENDINGS = (".yaml", ".yml")
_SHORT_KEYS = {ours: theirs for each in SHORT_TYPES.values() for ours, theirs in each.keys.items()}


@dataclass(frozen=True)
class Declared:
    source: DeclaredSource
    file: Path

    def connect(self, secrets: Secrets, variables: Mapping[str, str]) -> Connection:
        """With no service, a connection file beside the source stands in for a stored one."""
        if self.source.connection is not None:
            return self.source.connect(secrets)
        name, folder = self.source.config_name, self.file.parent
        known, unreadable = [], ""
        for file in sorted(folder.iterdir()):
            if file.suffix.lower() not in (*_ENDINGS, ".json") or not file.is_file():
                continue
            try:
                document = documents.load(file, "connection file")
            except InvalidInput:
                unreadable = f" {file.name} could not be read."
                continue
            if isinstance(document.data, dict) and "configName" in document.data:
                known.append(str(document.data["configName"]))
                if known[-1] == name:
                    document = with_calculated_models(document.expanded(variables))
                    with document.locating():
                        return parse_keys(beside(file, url_as_keys(document.data)))
        raise NotFound(
            f"The source {self.source.name} uses the connection {name!r}, and no file in"
            f" {folder} describes it.{unreadable}{suggest(name, known)}",
            fix=f"With no service, put a connection file with `configName: {name}` there.",
        )


@dataclass
class LoadedSources:
    declared: list[Declared] = field(default_factory=list)
    findings: list[LintFinding] = field(default_factory=list)

    @property
    def errors(self) -> list[LintFinding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def valid(self) -> list[Declared]:
        if self.errors:
            raise InvalidInput("The sources are not valid.", problems=self.errors)
        return self.declared


def no_source(path: Path) -> InvalidInput:
    return InvalidInput(f"There is no source in {path}.", fix="Sources are .yaml files.")


def load_sources(
    path: Path, variables: Mapping[str, str], *, secrets: bool = True, empty_ok: bool = False
) -> LoadedSources:
    """`variables` fill ${NAME}. Without `secrets`, those that stand for one need not be set."""
    loaded = LoadedSources()
    in_folder = path.is_dir()
    for file in _files(path) if in_folder else [path]:
        try:
            written = documents.load(file, "source file")
        except InvalidInput as error:
            loaded.findings += findings_of(error, str(file), "syntax", "Correct the file.")
            continue
        if _is_source(written.data):
            _compile(loaded, written, variables if secrets else _lenient(written, variables))
        elif not (in_folder and _is_companion(written.data)):
            fix = "Start a source with `apiVersion: offtake/v1` and `kind: Source`."
            linter = Linter(written)
            severity: Severity = "warning" if in_folder else "error"
            linter.add((), "not-a-source", "This file declares no source.", fix, severity)
            loaded.findings += linter.findings
    for folder in folders(path) if in_folder else [path.parent]:
        _attach_models(loaded, folder, variables)
    loaded.findings += _shared_folders(loaded.declared)
    if not (loaded.declared or loaded.errors or empty_ok):
        raise no_source(path)
    loaded.findings.sort(key=lambda finding: (finding.file, finding.line or 0))
    return loaded


def is_source_file(file: Path) -> bool:
    if file.suffix.lower() not in (*_ENDINGS, ".json") or not file.is_file():
        return False
    try:
        return _is_source(documents.load(file, "file").data)
    except InvalidInput:
        return False


def _files(folder: Path) -> Iterator[Path]:
    return (file for each in folders(folder) for file in _files_in(each))


def _files_in(folder: Path) -> list[Path]:
    files = (file for file in folder.iterdir() if file.name.lower().endswith(_ENDINGS))
    return sorted(file for file in files if not (file.name.startswith(".") or file.is_dir()))


def _attach_models(loaded: LoadedSources, folder: Path, variables: Mapping[str, str]) -> None:
    if not model_files(folder):
        return
    here = {at: each for at, each in enumerate(loaded.declared) if each.file.parent == folder}
    # A model of a source that was not asked for, or that has a mistake, is not itself wrong.
    names = {each.source.name for each in here.values()}
    names.update(name for file in _files_in(folder) for name in _names_in(file, variables))
    sources, findings = attach_models(folder, [each.source for each in here.values()], names)
    for (at, each), source in zip(here.items(), sources, strict=True):
        loaded.declared[at] = Declared(source, each.file)
    loaded.findings += findings


def _shared_folders(declared: list[Declared]) -> Iterator[LintFinding]:
    files = {each.source.name: str(each.file) for each in declared}
    for first, second, folder in shared_folders(each.source for each in declared):
        detail = f"{first} and {second} would both land in {folder}."
        fix = "Give one another land.schema."
        yield LintFinding((), detail, files[second], None, "table-collision", fix)


def _names_in(file: Path, variables: Mapping[str, str]) -> list[str]:
    try:
        written = documents.load(file, "source file")
    except InvalidInput:
        return []
    with suppress(InvalidInput):
        written = written.expanded(variables)
    data = written.data if _is_source(written.data) else {}
    entries = data["sources"] if isinstance(data.get("sources"), list) else [data.get("metadata")]
    return [str(each["name"]) for each in entries if isinstance(each, dict) and "name" in each]


def _is_source(data: object) -> bool:
    """Generous, so that a source with a slip in its first lines is refused and not skipped."""
    if not isinstance(data, dict):
        return False
    if "apiVersion" in data and "kind" in data:
        return data["apiVersion"] in API_VERSIONS or str(data["kind"]).lower() == "source"
    return bool(data.keys() & {"apiVersion", "kind", "spec", "sources"})


def _is_companion(data: object) -> bool:
    return isinstance(data, dict) and bool(data.keys() & {"configName", "dataRequest"})


def _compile(loaded: LoadedSources, written: UserDocument, variables: Mapping[str, str]) -> None:
    try:
        expanded = written.expanded(variables)
    except InvalidInput as error:
        fix = "Set it, or write the value here."
        loaded.findings += findings_of(error, str(written.file), "variable", fix)
        return
    try:
        linter = Linter(with_calculated_models(expanded))
    except InvalidInput as error:
        loaded.findings += findings_of(error, str(written.file), "model-sql", "Correct it.")
        return
    if "sources" in written.data and "spec" not in written.data:
        sources = compile_short(linter)
    else:
        source = compile_declared(linter, written.data)
        sources = {("metadata", "name"): source} if source else {}
    for place, source in sources.items():
        # Names become folders, and some file systems ignore case.
        same = [each for each in loaded.declared if each.source.name.lower() == source.name.lower()]
        if same:
            detail = f"A source in {same[0].file} has this name."
            linter.add(place, "source-name", detail, "Rename one.")
        else:
            loaded.declared.append(Declared(source, written.file))
    loaded.findings += linter.findings


def _lenient(written: UserDocument, variables: Mapping[str, str]) -> Mapping[str, str]:
    def names(node: object, path: KeyPath) -> Iterator[str]:
        if isinstance(node, dict | list):
            for key, child in node.items() if isinstance(node, dict) else enumerate(node):
                yield from names(child, (*path, key))
        elif path:
            key = _SHORT_KEYS.get(str(path[-1]), path[-1])
            if holds_secret(path[-2:]) or holds_secret((key,)) or key == "accessKeyId":
                yield from re.findall(r"\$\{(\w+)\}", str(node))
            elif key == "url":
                yield from re.findall(r":\$\{(\w+)\}@", str(node))

    return {**dict.fromkeys(names(written.data, ()), "unset"), **variables}
