import signal

import pyarrow as pa
from pyarrow import csv

import offtake.formats.arrow.text  # noqa: F401 (every connector that parses CSV imports it)


def test_a_signal_during_a_parse_reaches_its_handler_and_costs_no_row():
    unsent, received = [signal.SIGTERM], []

    def signal_once(row):
        if unsent:
            signal.raise_signal(unsent.pop())
        return "skip"

    before = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        table = csv.read_csv(
            pa.py_buffer(b"id\ntoo,wide\n" + b"1\n" * 200_000),
            csv.ReadOptions(use_threads=False, block_size=64),
            csv.ParseOptions(invalid_row_handler=signal_once),
            csv.ConvertOptions(),
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (table.num_rows, received) == (200_000, [signal.SIGTERM])
