"""What a statement in the log may have changed.

No SQL is parsed. A definition can change only the tables that it names, so it is searched for
their names. Any other statement may change any table, through a trigger, a view or a function.
"""

import re
import struct
from functools import lru_cache

from offtake.connectors.mysql.binlog.events import BODY, TYPE, ZIPPED_QUERY, unzipped

_sizes = struct.Struct(f"<{BODY + 8}xB2xH").unpack_from
_AFTER_SIZES = BODY + 13

# Space, comments, the opening of a comment that the server runs, and MariaDB's SET STATEMENT.
_PREAMBLE = rb"""(?:
    \s | /\*!\d* | /\*(?!M?!).*?\*/ | (?:--\s|\#)[^\n]* | set\ statement\ [\w\ =,.]+?\ for\b
)*+"""


def _beginning(words: bytes) -> re.Pattern[bytes]:
    return re.compile(_PREAMBLE + rb"(?:%b)\b" % words, re.I | re.S | re.X)


HARMLESS = _beginning(rb"""
    begin | commit | rollback | savepoint | release | xa | flush | grant | revoke
    | set\s+(?:password|default\s+role) | (?:analyze|optimize)\s+tables?
    # Amazon RDS logs its own bookkeeping as statements, every few minutes.
    | (?:insert\ into|delete\ from)\ mysql\.rds_\w+
""")
_DEFINITION = _beginning(rb"create | alter | drop | rename | truncate | repair")
_NEW_TABLE = _beginning(rb"create\s+(?:or\s+replace\s+)?(?:temporary\s+)?table")
_QUERY = re.compile(rb"\b(?:select\b|values\s*(?:\(|row\b))", re.I)
_XA_END = re.compile(rb"XA (COMMIT|ROLLBACK) X'(\w*)',X'(\w*)',")


def statement_of(event: bytes) -> tuple[bytes, bytes]:
    """The session's default database, and the text in the session's character set."""
    name_size, variables_size = _sizes(event)
    start = _AFTER_SIZES + variables_size
    at = start + name_size + 1
    text = unzipped(event, at) if event[TYPE] == ZIPPED_QUERY else event[at:]
    return event[start : at - 1], text


def is_definition(text: bytes) -> bool:
    """CREATE TABLE … SELECT is not only that: logged as a statement, it runs its functions."""
    return bool(_DEFINITION.match(text)) and not (_NEW_TABLE.match(text) and _QUERY.search(text))


def may_name(text: bytes, default_database: bytes, database: str, table: str) -> bool:
    in_reach = _word(database).search(default_database + b" " + text)
    return bool(in_reach and _word(table).search(text))


@lru_cache(4096)
def _word(name: str) -> re.Pattern[bytes]:
    """Finds it in any case and character set, however it is quoted."""
    first, *others = (re.escape(part).encode() for part in re.split(r'[^ -~]+|[`"]+', name))
    # Where a name stops being plain ASCII, the rest of it could be spelled in too many ways.
    ending = rb'[^\s -~]|[`"\t\n\r]' if others else rb"(?![\w$])"
    # A digit may come before it: /*!50000orders*/.
    return re.compile(rb"(?<![a-z_])%b(?:%b)" % (first, ending), re.I)


def xa_ending(text: bytes) -> tuple[bool, str] | None:
    """If it ends a prepared transaction: whether it commits, and the transaction's name."""
    match = _XA_END.match(text)
    return match and (match[1] == b"COMMIT", (match[2] + b"," + match[3]).decode().lower())


def xa_name(parts: bytes, first_size: int) -> str:
    """As `xa_ending` gives it, from its two parts' bytes."""
    return f"{parts[:first_size].hex()},{parts[first_size:].hex()}"
