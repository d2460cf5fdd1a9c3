"""Change capture: the keys that a logical replication slot names."""
