"""Paths for objects that are safe on any file system and never collide."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping

MANIFEST = "manifest.json"
# What a manifest's name gains to be its signature's.
SIGNED = ".sig"
SIGNATURE = MANIFEST + SIGNED
CHECKSUMS = "SHA256SUMS"
DOCUMENT = "result.json"

_MAX_BYTES = 100
_UNSAFE = re.compile(r"[^\w.-]|^[.-]|\.$")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def object_paths(tables: Mapping[str, Collection[str]], ending: str) -> dict[tuple[str, str], str]:
    """The path of each (connection, table)."""
    folders = safe_names(tables, taken=[CHECKSUMS])
    return {
        (connection, table): f"{folders[connection]}/{stem}{ending}"
        for connection, names in tables.items()
        for table, stem in safe_names(names).items()
    }


def safe_names(names: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Keep each name that is safe as it is; give the others a tag made from the true name."""
    uses = Counter(map(_fold, [*names, *taken]))
    safe = {}
    for name in names:
        clean = _UNSAFE.sub("_", name).encode()[:_MAX_BYTES].decode(errors="ignore")
        if _WINDOWS_DEVICE.match(clean):
            clean = f"_{clean}"
        if clean != name or uses[_fold(name)] > 1:
            clean += "~" + hashlib.sha256(name.encode()).hexdigest()[:12]
        safe[name] = clean
    return safe


def _fold(name: str) -> str:
    """The name as a file system that ignores case and normal form sees it."""
    return unicodedata.normalize("NFKC", name).upper().casefold()
