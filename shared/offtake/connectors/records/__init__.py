"""The shared rules for sources whose rows are JSON documents: APIs, files and MongoDB.

A record is the bytes of one JSON object. Values that are not compared are never parsed, so they
come out as the source wrote them.
"""

from offtake.connectors.records.filters import matcher
from offtake.connectors.records.inference import FieldSample, infer_fields
from offtake.connectors.records.selection import Selection
from offtake.connectors.records.writer import RecordWriter
from offtake.documents.json import one_line

__all__ = ["FieldSample", "RecordWriter", "Selection", "infer_fields", "matcher", "one_line"]
