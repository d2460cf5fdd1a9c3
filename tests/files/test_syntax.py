"""Where a delimited file's whole rows end."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from offtake.connectors.files.syntax import Syntax

PIECES = ['"', '""', '"a"', '",\n"', ",", "\n", "\r\n", "\r", "a", " ", "\\"]


def row_by_row(syntax, data):
    end = 0
    while after := syntax.row_end(data, [*syntax.cell_ends(data, end)][-1]):
        end = after
    return end


@settings(max_examples=1500)
@example(pieces=['a,"b"\n"c\n""d""\ne\n'], escape="", padded=False, keeps_returns=False)
@example(pieces=['a\n5" b,6" c\n"d"e\n'], escape="", padded=False, keeps_returns=False)
@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=12),
    escape=st.sampled_from(["", "\\"]),
    padded=st.booleans(),
    keeps_returns=st.booleans(),
)
def test_the_whole_rows_are_those_that_are_found_one_by_one(pieces, escape, padded, keeps_returns):
    syntax, data = Syntax(",", '"', escape, padded, keeps_returns), "".join(pieces).encode()
    assert syntax.whole(bytearray(data + b'"\n'), len(data)) == row_by_row(syntax, data)
