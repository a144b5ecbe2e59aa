"""Running SQL on DuckDB. Importing any module of this package imports DuckDB, which takes time."""
