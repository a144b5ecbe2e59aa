"""SQL databases, through their ADBC drivers.

A database's URL is a secret, and leaves this package in no form.
"""

from repro_pipelines.data.sources.database.source import DatabaseSource, read
from repro_pipelines.data.sources.database.spool import SpooledRows

__all__ = ["DatabaseSource", "SpooledRows", "read"]
