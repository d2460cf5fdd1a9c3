"""Mirrors: Iceberg v2 tables that equal their sources. `sync/mirror` says what goes in them."""
