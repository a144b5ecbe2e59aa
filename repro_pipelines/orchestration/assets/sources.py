"""Sources as assets of the graph, and the project's own assets that write them."""

import dagster as dg

from repro_pipelines.data.sources import connector_of
from repro_pipelines.pipeline import Pipeline, Source
from repro_pipelines.store.records.data import SourceVersion, Upstream

_DATA_VERSION = "dagster/data_version"
_CODE_VERSION = "dagster/code_version"
_DESCRIPTIONS_AND_KINDS = {
    "delta": ("A Delta table that pipelines read.", "deltalake"),
    "file": ("Files that pipelines read.", "file"),
    "folder": ("A folder in which each file is a row.", "file"),
    "iceberg": ("An Iceberg table that pipelines read.", "iceberg"),
    "database": ("A database query that pipelines read.", "sql"),
}


def source_key(source: Source) -> dg.AssetKey:
    """Return the key of the asset that stands for a source: its upstream, or else its own."""
    return dg.AssetKey.from_user_string(source.upstream or source.name)


def source_spec(source: Source) -> dg.AssetSpec:
    """Return the external asset of a source that no asset of the project writes."""
    of_custom_source = (f"A {type(source).__name__} that pipelines read.", "python")
    description, kind = _DESCRIPTIONS_AND_KINDS.get(connector_of(source), of_custom_source)
    return dg.AssetSpec(
        source.name,
        group_name="sources",
        description=description,
        kinds={kind},
        metadata={"dagster/uri": source.location},
    )


def report_version(instance: dg.DagsterInstance, source: SourceVersion) -> None:
    """Tell the graph of a source's version, unless it has heard of it.

    It is a materialization, as an observation would leave the source's children stale for ever.
    """
    latest = _latest_materialization(instance, dg.AssetKey(source.name))
    if latest.data_version == source.data_version:
        return
    materialization = dg.AssetMaterialization(
        source.name,
        metadata={
            "version": dg.MetadataValue.text(source.version),
            "changed_at": dg.MetadataValue.timestamp(source.changed_at),
        },
        tags={_DATA_VERSION: source.data_version},
    )
    instance.report_runless_asset_event(materialization)


def upstreams_of(instance: dg.DagsterInstance, pipeline: Pipeline) -> dict[str, Upstream]:
    """Return the latest materialization of each source's upstream asset, by the source's name."""
    return {
        source.name: _latest_materialization(instance, source_key(source))
        for source in pipeline.sources
        if source.upstream
    }


def _latest_materialization(instance: dg.DagsterInstance, key: dg.AssetKey) -> Upstream:
    event = instance.get_latest_materialization_event(key)
    if event is None or event.asset_materialization is None:
        return Upstream(asset=key.to_user_string(), run=None, code_version=None, data_version=None)
    tags = event.asset_materialization.tags or {}
    return Upstream(
        asset=key.to_user_string(),
        run=event.run_id or None,
        code_version=tags.get(_CODE_VERSION),
        data_version=tags.get(_DATA_VERSION),
    )
