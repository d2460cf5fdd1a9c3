"""Which of a folder's files are its table's. One that may hold rows is never left out unsaid."""

from typing import NamedTuple

from offtake.connectors.files.endings import advice, is_plain_text, is_unread_data, packing
from offtake.connectors.files.found import data_among, is_bookkeeping
from offtake.connectors.files.place import FileObject, Place
from offtake.model.errors import ReadFailed

_COMPARED_FILES = 20
_HEAD_BYTES = 4096


class Listing(NamedTuple):
    files: list[FileObject]  # by key
    # Those of the table's folder that nothing says how to read.
    strays: list[FileObject]

    def warnings(self, label: str) -> tuple[str, ...]:
        if not self.strays:
            return ()
        return (
            f"{label} leaves out {len(self.strays):,} of its folder's files, such as"
            f" {self.strays[0].key!r}, because their endings name no format.",
        )


async def folder_listing(place: Place, files: list[FileObject]) -> Listing:
    data = set(data_among(file.key for file in files))
    strays = [file for file in files if not (file.key in data or is_bookkeeping(file.key))]
    if unread := next((file.key for file in strays if is_unread_data(file.key)), None):
        raise ReadFailed(
            f"{unread!r} may hold rows of its folder's table, in a form that cannot be read.",
            fix=f"{advice(unread)} Or leave it out with a pattern such as folder/*.csv.",
        )
    found = [file for file in files if file.key in data]
    archives = [key for key in data if packing(key) == "zip"]
    doubtful = archives if len(archives) < len(data) else []
    if doubtful := doubtful or await _with_same_header(place, strays, found):
        raise ReadFailed(
            f"{min(doubtful)!r} may hold more rows of its folder's table, or a copy of them.",
            fix="Say which files to read, with a pattern such as folder/*.csv or folder/*.",
        )
    return Listing(found, strays)


async def _with_same_header(
    place: Place, strays: list[FileObject], data: list[FileObject]
) -> list[str]:
    """The .txt files that start as the table's first file does, as no README would."""

    async def first_line(file: FileObject) -> list[bytes]:
        head = await place.fetch(file, 0, min(file.size, _HEAD_BYTES)) if file.size else b""
        return head.splitlines()[:1]

    texts = [file for file in strays if is_plain_text(file.key)][:_COMPARED_FILES]
    header = await first_line(data[0]) if texts and data else None
    return [file.key for file in texts if header and await first_line(file) == header]
