"""Which files make up a result. A manifest on disk may be anyone's, so it is checked first."""

import re
from collections.abc import Mapping

from offtake.destinations.proof import Sign
from offtake.model.errors import Conflict, Corrupt, InvalidInput, WriteFailed
from offtake.model.manifest import Manifest, checksums
from offtake.model.paths import CHECKSUMS, MANIFEST, SIGNATURE
from offtake.store.manifests import UnknownFormat, parse_manifest

STAGING = ".offtake-staging"
# Within it, the one folder that outlives a run which fails. See `destinations.checkpoint`.
SHELF = "parts"
# In the order of publishing. A result that is not signed still removes an earlier signature.
RECORDS = (CHECKSUMS, SIGNATURE, MANIFEST)

_PART = r"[^./\\:\x00-\x1f][^/\\:\x00-\x1f]*"
_INSIDE = re.compile(rf"{_PART}(/{_PART})*")


def is_inside(path: str) -> bool:
    """Whether the path stays in the result's folder, and out of hidden ones there."""
    return bool(_INSIDE.fullmatch(path))


def check_object_path(path: str) -> None:
    if not is_inside(path) or path in RECORDS:
        raise InvalidInput(f"{path!r} cannot be the path of an object in a result.")


def paths_of(manifest: Manifest) -> list[str]:
    """In the order of publishing: what vouches for the others comes after them."""
    return [*(entry.path for entry in manifest.objects), *RECORDS]


def records_of(
    manifest: Manifest, staged_sizes: Mapping[str, int], sign: Sign | None
) -> dict[str, bytes]:
    """The files that vouch for the staged objects, if those are the manifest's."""
    listed = {entry.path: entry.size_bytes for entry in manifest.objects}
    if differing := listed.items() ^ staged_sizes.items():
        raise WriteFailed(f"{min(differing)[0]} was not written as the manifest describes it.")
    data = manifest.render()
    signature = {SIGNATURE: sign(data)} if sign else {}
    return {CHECKSUMS: checksums(manifest.objects), **signature, MANIFEST: data}


def result_manifest(data: bytes, where: str) -> Manifest:
    """Raises InvalidInput for another version of the format, and Corrupt for anything else."""
    try:
        manifest = parse_manifest(data, f"The {MANIFEST} in {where}", Manifest).manifest
    except UnknownFormat as error:
        raise InvalidInput(error.message, fix=error.fix) from None
    paths = paths_of(manifest)
    if not all(map(is_inside, paths)) or len(set(paths)) < len(paths):
        raise Corrupt(f"The {MANIFEST} in {where} names a file twice, or one outside the result.")
    return manifest


def earlier_paths(manifest: bytes | None, where: str) -> list[str]:
    """The files that a new result may replace."""
    try:
        return [] if manifest is None else paths_of(result_manifest(manifest, where))
    except Corrupt as error:
        raise Conflict(error.message, fix="Move it away, or write the result elsewhere.") from None


def in_the_way(path: str, where: str) -> Conflict:
    return Conflict(
        f"{path} is already in {where}, and is not part of an earlier result.",
        fix="Move it away, or write the result elsewhere.",
    )


class PlaceInUse(Conflict):
    def __init__(self, where: str) -> None:
        super().__init__(
            f"Another run is writing to {where}.", fix="Wait for it, or write the result elsewhere."
        )
