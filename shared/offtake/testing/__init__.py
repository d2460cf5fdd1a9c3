"""The contract suite that every connector passes. It needs the `testing` extra."""

from offtake.extras import needs_extra

with needs_extra("testing"):
    import pytest

    # Or a failure would not show the values that differ. This must precede the import.
    pytest.register_assert_rewrite("offtake.testing.contract", "offtake.testing.server_contract")

    from offtake.testing.client import MemorySink, SourceClient
    from offtake.testing.contract import ConnectorContract
    from offtake.testing.server_contract import ServerContract
    from offtake.testing.sources import TYPES, Sample, Source, SqlSource

__all__ = [
    "TYPES",
    "ConnectorContract",
    "MemorySink",
    "Sample",
    "ServerContract",
    "Source",
    "SourceClient",
    "SqlSource",
]
