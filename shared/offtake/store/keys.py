"""What a key may be, and the errors about one, for every store."""

from offtake.model.errors import Conflict, InvalidInput, NotFound, Unavailable, WriteFailed

# The folder in which a store keeps what is no object: unfinished uploads, and probes.
UPLOADS = ".uploads"


def valid_key(key: str) -> str:
    parts = key.split("/")
    if {"", ".", ".."} & set(parts) or parts[0].lower() == UPLOADS or {"\\", "\0"} & set(key):
        raise InvalidInput(f"{key!r} is not a path inside the store.")
    return key


def folder(prefix: str) -> str:
    """The prefix with one closing slash, so that `a` does not take in `ab`; empty for the root."""
    return f"{valid_key(prefix.removesuffix('/'))}/" if prefix else ""


def missing(key: str) -> NotFound:
    return NotFound(f"The store has no object {key!r}.")


def taken(key: str) -> Conflict:
    return Conflict(f"The store already has an object {key!r}.")


def not_exclusive(where: str) -> WriteFailed:
    return WriteFailed(
        f"The store at {where} does not honour If-None-Match, so of two writers that overlap both"
        " could commit.",
        fix="For a lake or a service, use a folder or a store with conditional writes, such as"
        " Amazon S3 or MinIO. `offtake run` does not need them.",
    )


def upload_removed(key: str) -> Unavailable:
    return Unavailable(f"The upload of {key!r} was removed before it was finished.")
