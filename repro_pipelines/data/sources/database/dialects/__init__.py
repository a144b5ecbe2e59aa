"""What is particular to each database: its transactions, and what its driver would get wrong."""

from typing import TYPE_CHECKING

import adbc_driver_manager as adbc

from repro_pipelines.data.sources.database.dialects.base import Dialect
from repro_pipelines.data.sources.database.dialects.duckdb import DuckDB
from repro_pipelines.data.sources.database.dialects.postgresql import PostgreSQL
from repro_pipelines.data.sources.database.dialects.sqlite import SQLite

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection

__all__ = ["Dialect", "dialect_of"]

_BY_VENDOR = {"duckdb": DuckDB(), "postgresql": PostgreSQL(), "sqlite": SQLite()}


def dialect_of(connection: "Connection") -> Dialect:
    """Return the dialect by what the driver says, since a manifest can give it any name."""
    try:
        vendor = connection.adbc_get_info().get("vendor_name", "")
    except adbc.NotSupportedError:
        return Dialect()
    return _BY_VENDOR.get(vendor.lower(), Dialect())
