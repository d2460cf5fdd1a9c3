"""Upsert a Parquet file's rows into the table that a metadata file describes."""

import sys

import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog

metadata, changes = sys.argv[1:]
catalog = SqlCatalog("peer", uri="sqlite://")
catalog.create_namespace("shop")
catalog.register_table("shop.t", metadata).upsert(pq.read_table(changes), join_cols=["id"])
