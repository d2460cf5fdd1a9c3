"""A sync of a source whose `land.format` is iceberg, phase by phase."""
