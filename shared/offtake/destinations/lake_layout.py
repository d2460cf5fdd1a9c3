"""Where a source's files lie in a lake.

    <schema>/<table>/sync_id=<id>/{rows,deletes}.<format>
    <schema>/<table>/{data,manifests,metadata}/       in place of those, for a mirror
    <schema>/_syncs/<source>/manifests/<number>.json{,.sig}
    <schema>/_syncs/<source>/work/<number>/published
    <schema>/_syncs/<source>/work/<number>/<sync id>/<attempt>{,.begun}
    <schema>/_syncs/<source>/work/<number>/parts/     of a mirror's first copy
    <schema>/_syncs/<source>/expired/<number>         see expiry.py
    <schema>/_syncs/.owners/<table>

A `root` is a source's own folder, <schema>/_syncs/<source>.
"""

from offtake.model.lake import SyncManifest
from offtake.model.paths import SIGNED
from offtake.store.port import Store

_PUBLISHED = "published"


def manifest_key(root: str, number: int) -> str:
    return f"{root}/manifests/{number:012}.json"


def split_key(key: str) -> tuple[str, int]:
    """The root and the number in a manifest's key."""
    root, _, name = key.rpartition("/manifests/")
    return root, int(name.removesuffix(".json"))


async def listed_numbers(store: Store, root: str) -> list[int]:
    keys = await store.keys(f"{root}/manifests")
    names = (key.rpartition("/")[2].removesuffix(".json") for key in keys)
    return [int(name) for name in names if name.isdecimal()]


async def published_numbers(store: Store, root: str) -> list[int]:
    keys = await store.keys(f"{root}/work")
    return [work_number(root, key) for key in keys if key.endswith(f"/{_PUBLISHED}")]


def work_number(root: str, key: str) -> int:
    name = key.removeprefix(f"{root}/work/").partition("/")[0]
    return int(name) if name.isdecimal() else 0


def published_key(root: str, number: int) -> str:
    return f"{work_folder(root, number)}/{_PUBLISHED}"


def work_folder(root: str, number: int) -> str:
    return f"{root}/work/{number:012}"


def staged_signature(root: str, manifest: SyncManifest) -> str:
    """Two attempts to commit one sync make manifests that differ in time, so each has its own."""
    attempt = f"{manifest.completed_at:%Y%m%d%H%M%S%f}"
    return f"{work_folder(root, manifest.number)}/{manifest.sync_id}/{attempt}{SIGNED}"
