"""Running SQL on DuckDB. Importing any module of this package imports DuckDB, which takes time."""


class SqlError(Exception):
    """SQL cannot run. The caller says which SQL that is."""
