"""MySQL and MariaDB. Rows are cut from the wire straight into Arrow columns."""
