"""PostgreSQL. COPY's text becomes Arrow columns, with no Python object for each value."""
