import json

from data.sources.clean_csv import CLEAN, ROWS
from deltalake import DeltaTable

from repro_pipelines import fingerprint
from repro_pipelines.data import sources


def test_one_table_has_one_fingerprint_as_delta_parquet_and_csv(project):
    project.write_source(ROWS, name="rows")
    ROWS.write_parquet(project.root / "rows [1].parquet")
    project.write("rows.csv", CLEAN)
    for path in ("warehouse/rows", "rows [1].parquet", "rows.csv"):
        assert project.repro("fingerprint", path) == {"fingerprint": fingerprint(ROWS), "rows": 2}


def test_a_file_that_is_not_what_its_name_says_is_refused(project):
    project.write("rows.parquet", CLEAN)
    project.repro("fingerprint", "rows.parquet").failed(2, "rows.parquet")
    project.repro("fingerprint", "uv.lock").failed(2, "Parquet or CSV")


def test_a_delta_table_on_s3_is_snapshotted_and_watched(project, s3):
    project.declare(sources='[DeltaSource("points", "s3://bucket/points")]')
    project.some_rows().write_delta("s3://bucket/points")
    model = project.repro("run", "toy")["model"]
    (seen,) = project.repro("show", model)["provenance"]["snapshot"]["sources"]
    assert (seen["version"], seen["table_id"]) == (
        "0",
        DeltaTable("s3://bucket/points").metadata().id,
    )
    project.some_rows([100]).write_delta("s3://bucket/points", mode="append")
    assert project.triggered(2) == ["toy"]


def test_a_changed_file_is_noticed_by_the_sensor(project):
    project.declare(sources='[FileSource("points", "warehouse/*.csv")]')
    project.some_rows().write_csv(project.root / "warehouse/a.csv")
    project.materialize("snapshot", "folds", "model")
    (project.root / "warehouse/a.csv").touch()
    assert project.triggered(2) == []
    project.some_rows([100]).write_csv(project.root / "warehouse/b.csv")
    assert project.triggered(2) == ["toy"]


def test_delta_tables_from_other_writers_read_whole(outside_data):
    for name, expected in json.loads((outside_data / "delta/expected.json").read_text()).items():
        reading = sources.ResolvedSources.now(
            [sources.source_at(str(outside_data / "delta" / name))], outside_data
        )
        rows, (seen,) = reading.rows(), reading.versions
        assert seen.version == str(expected["version"]) and seen.table_id
        assert (name, rows.height, rows.columns) == (name, expected["rows"], expected["columns"])
