"""Iceberg tables, through pyiceberg.

pyiceberg is an extra, so the modules that need it are imported only when a table is read.
"""

from repro_pipelines.data.sources.iceberg.source import IcebergSource

__all__ = ["IcebergSource"]
