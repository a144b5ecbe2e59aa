"""Iceberg tables, through pyiceberg."""

from repro_pipelines.data.sources.built_in import BuiltInSource


class IcebergSource(BuiltInSource):
    connector = "iceberg"
