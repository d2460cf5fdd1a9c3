"""Change capture on MySQL and MariaDB: the keys that the binary log names."""
