"""DuckDB, whose defaults follow the machine."""

from repro_pipelines.data.sources.database import statements
from repro_pipelines.data.sources.database.dialects.base import Dialect


class DuckDB(Dialect):
    """Reads DuckDB so that one file gives the same rows on every machine."""

    syntax = statements.POSTGRESQL
    setup = (
        "SET TimeZone = 'UTC'",
        "SET Calendar = 'gregorian'",
        # On more threads, a sum of floats differs from one run to the next.
        "SET threads = 1",
        # Otherwise a TIMETZ loses its zone, a UHUGEINT may turn negative, and a BIT is just bytes.
        "SET arrow_lossless_conversion = true",
    )
