"""What orchestration/private.py assumes of Dagster's private API."""

import re
from pathlib import Path

import dagster as dg

import repro_pipelines
from repro_pipelines.orchestration import private


def test_only_one_module_imports_dagsters_private_api():
    files = Path(repro_pipelines.__file__).parent.rglob("*.py")
    assert [file.name for file in files if re.search(r"dagster\._", file.read_text())] == [
        "private.py"
    ]


def test_a_backfill_can_be_added_found_and_closed(tmp_path):
    keys = [dg.AssetKey("a"), dg.AssetKey("b")]
    with dg.DagsterInstance.local_temp(
        str(tmp_path), overrides={"compute_logs": private.NO_COMPUTE_LOGS}
    ) as instance:
        assert private.backfill_state(instance, "whole") is None and not private.daemon_is_running(
            instance
        )
        for id, materialized, state in (("whole", keys, "done"), ("part", keys[:1], "failed")):
            private.add_backfill(instance, id, keys, "Title", {"tag": "value"})
            assert private.backfill_state(instance, id) == "open"
            assert private.assets_in_open_backfills(instance) == set(keys)
            private.close_backfill(instance, id, materialized)
            assert private.backfill_state(instance, id) == state
        assert private.assets_in_open_backfills(instance) == set()


def test_the_graph_tells_what_is_downstream():
    specs = [
        dg.AssetSpec(["x", "a"]),
        dg.AssetSpec("b", deps=[["x", "a"]]),
        dg.AssetSpec("c", deps=["b"]),
    ]
    graph = dg.Definitions(specs).resolve_asset_graph()
    assert [private.downstream_of(graph, name) for name in ("x/a", "c", "d")] == [
        {"b", "c"},
        set(),
        None,
    ]


def test_a_checks_newest_metadata_is_that_of_its_last_evaluation():
    check = dg.AssetCheckKey(dg.AssetKey("table"), "fresh")
    with dg.DagsterInstance.local_temp() as instance:
        assert private.newest_check_metadata(instance, check) == {}
        for name in ("first", "second"):
            instance.report_runless_asset_event(
                dg.AssetCheckEvaluation(check.asset_key, check.name, True, metadata={name: 1})
            )
        assert list(private.newest_check_metadata(instance, check)) == ["second"]
