"""What an audit has learnt of one source's syncs, which it meets oldest first."""

from dataclasses import dataclass, field

from offtake.history.findings import Finding
from offtake.model.lake import SyncManifest
from offtake.model.manifest import Blob


@dataclass
class SyncTrail:
    # The highest `oldest` of the manifests that events have proved.
    oldest: int = 1
    # By key: the manifests that did not open. Only a later one can say that they expired.
    unopened: dict[str, Finding] = field(default_factory=dict)
    _current: set[str] = field(default_factory=set)

    def follow(self, manifest: SyncManifest) -> tuple[list[Blob], set[str]]:
        """The files to check with this sync, and the paths of those that may have expired since.

        A mirror's file outlasts the manifest that added it, and so goes with the first that has it.
        """
        current = {it.path: it for table in manifest.every_mirror.values() for it in table.blobs}
        new = {path: it for path, it in current.items() if path not in self._current}
        new |= {it.path: it for it in manifest.staged}
        retired = {path for table in manifest.mirrors.values() for path in table.retired}
        retired |= self._current - current.keys()
        self._current, self.oldest = set(current), max(self.oldest, manifest.first_kept)
        # Each `key` is where the file was staged, and it has since moved to its `path`.
        # A mirror's files are never sealed, and not all of them repeat their digest.
        blobs = [
            it.model_copy(update={"key": it.path, "stored_sha256": it.stored_sha256 or it.sha256})
            for it in new.values()
        ]
        return blobs, retired
