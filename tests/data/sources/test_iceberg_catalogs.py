"""Each project finds its Iceberg catalog by its own settings, which reach no record or message."""

import os
import sys
import traceback

import pytest
from data.sources.lake import TABLE, Lake
from polars.testing import assert_frame_equal
from projects import Project
from services import free_port

from repro_pipelines import IcebergSource
from repro_pipelines.data.sources import ResolvedSources, current_version, source_of
from repro_pipelines.errors import DataError, DeclarationError, SetupError, TransientError
from repro_pipelines.project import Settings, activated

some_rows = Project.some_rows

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().startswith("PYICEBERG_")]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def lake_with(root, row_count, **options):
    lake = Lake(root, **options)
    lake.create(some_rows())
    lake.append(some_rows(range(row_count)))
    return lake


def refusal(kind, source, root):
    """Return all that a log could show of the error, with the errors that are linked to it."""
    with pytest.raises(kind) as raised:
        current_version(source, root)
    assert raised.value.__context__ is None
    return "".join(traceback.format_exception_only(raised.value))


def test_a_catalog_is_found_by_the_most_specific_setting_of_each_project(
    tmp_path, home, monkeypatch
):
    one, two = lake_with(tmp_path / "one", 1), lake_with(tmp_path / "two", 2)
    uri = {count: lake.catalog.properties["uri"] for count, lake in ((1, one), (2, two))}
    (home / ".pyiceberg.yaml").write_text(
        f"default-catalog: lake\ncatalog:\n  Lake:\n    type: sql\n    URI: {uri[2]}\n"
    )
    assert (one.rows().height, two.rows().height) == (1, 2)
    by_default = IcebergSource("points", TABLE)
    assert by_default.version(tmp_path) == two.version()

    (two.root / ".env").write_text(f"PYICEBERG_CATALOG__LAKE__URI={uri[1]}\n")
    assert two.rows().height == 1
    with activated(Settings.of(two.root)):
        assert ResolvedSources.now([by_default], tmp_path).rows().height == 2
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", uri[2])
    assert (one.rows().height, two.rows().height) == (2, 2)

    monkeypatch.delenv("PYICEBERG_CATALOG__LAKE__URI")
    (one.root / ".env").write_text(f"PYICEBERG_HOME={home}\n")
    assert one.rows().height == 2

    record = current_version(by_default, tmp_path)
    assert (source_of(record), source_of(one.record())) == (by_default, one.source)


def test_a_mistyped_catalog_or_table_is_named_and_nothing_is_created(tmp_path):
    lake = lake_with(tmp_path / "lake", 1)
    (lake.root / "empty.db").touch()
    (lake.root / ".env").write_text(
        "PYICEBERG_CATALOG__MOVED__URI=sqlite:///catalog.db\n"
        "PYICEBERG_CATALOG__EMPTY__URI=sqlite:///empty.db\n"
        "PYICEBERG_CATALOG__MY_GLUE__TYPE=gleu\n"
    )
    before = {path: path.stat().st_size for path in lake.root.rglob("*")}
    for table, catalog, kind, words in [
        ("shop.pionts", "lake", DataError, "catalog 'lake' has no Iceberg table 'shop.pionts'"),
        ("shpo.points", "lake", DataError, "no Iceberg table 'shpo.points'"),
        (TABLE, "lkae", SetupError, "set PYICEBERG_CATALOG__LKAE__URI"),
        (TABLE, None, SetupError, "'default', which is not configured"),
        (TABLE, "moved", SetupError, f"there is no file {lake.root}/catalog.db"),
        (TABLE, "empty", SetupError, "does not load from catalog 'empty'"),
        (TABLE, "my-glue", SetupError, "a `type` that is one of: rest"),
    ]:
        assert words in refusal(kind, IcebergSource("t", table, catalog=catalog), lake.root)
    assert {path: path.stat().st_size for path in lake.root.rglob("*")} == before


@pytest.mark.parametrize(
    "properties",
    [
        f"uri: postgres://me:{SECRET}@127.0.0.1:PORT/db",
        f"uri: postgresql://me@127.0.0.1:{SECRET}/db",
        f"uri: postgresql+missing://me:{SECRET}@127.0.0.1:PORT/db",
        f"uri: http://127.0.0.1:PORT/{SECRET}\n    token: {SECRET}",
        f"uri: {{password: {SECRET}}}",
        SECRET,
    ],
)
def test_no_secret_reaches_a_message(tmp_path, properties):
    properties = properties.replace("PORT", str(free_port()))
    (tmp_path / ".pyiceberg.yaml").write_text(f"catalog:\n  lake:\n    {properties}\n")
    source = IcebergSource("points", TABLE, catalog="lake")
    assert SECRET not in refusal(SetupError, source, tmp_path)


@pytest.mark.parametrize(
    ("table", "catalog"),
    [("points", None), ("s3://lake/shop.points", None), (TABLE, f"postgresql://:{SECRET}@db")],
)
def test_a_url_or_a_table_without_its_namespace_is_refused_when_declared(table, catalog):
    with pytest.raises(DeclarationError, match="URL") as raised:
        IcebergSource("points", table, catalog=catalog)
    assert SECRET not in str(raised.value)


def test_without_pyiceberg_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    source = IcebergSource("points", TABLE)
    assert "repro-pipelines[iceberg]" in refusal(SetupError, source, tmp_path)


@pytest.mark.slow
def test_a_table_on_s3_is_read_with_each_projects_own_credentials(s3, tmp_path, monkeypatch):
    variables = s3.environment
    properties = {
        "s3.endpoint": variables["AWS_ENDPOINT_URL"],
        "s3.region": variables["AWS_REGION"],
        "s3.access-key-id": variables["AWS_ACCESS_KEY_ID"],
        "s3.secret-access-key": variables["AWS_SECRET_ACCESS_KEY"],
    }
    lake = lake_with(tmp_path / "lake", 5, warehouse="s3://bucket/lake", **properties)
    lake.delete_positions({lake.data_files()[0]: [0]})
    before = lake.record()
    assert_frame_equal(lake.rows(), some_rows(range(1, 5)))

    moved = ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    for name in (*moved, "AWS_REGION"):
        monkeypatch.delenv(name)
    dotenv = "".join(f"{name}={variables[name]}\n" for name in moved)
    (lake.root / ".env").write_text(dotenv)
    lake.compact()
    lake.expire()
    assert lake.record().has_rows_of(before)
    assert_frame_equal(lake.rows(), some_rows(range(1, 5)))
    assert "dummy" not in lake.record().model_dump_json()

    other = tmp_path / "other"
    other.mkdir()
    dotenv = dotenv.replace(variables["AWS_SECRET_ACCESS_KEY"], SECRET)
    dotenv += f"PYICEBERG_CATALOG__LAKE__URI={lake.catalog.properties['uri']}\n"
    (other / ".env").write_text(dotenv)
    message = refusal(TransientError, lake.source, other)
    assert "ACCESS_DENIED" in message and SECRET not in message

    # A catalog's own credentials win, and are not mixed with the project's.
    dotenv += "AWS_SESSION_TOKEN=of-another-key\n"
    dotenv += "PYICEBERG_CATALOG__LAKE__S3__ACCESS_KEY_ID=dummy-key\n"
    dotenv += "PYICEBERG_CATALOG__LAKE__S3__SECRET_ACCESS_KEY=dummy-secret\n"
    (other / ".env").write_text(dotenv)
    assert current_version(lake.source, other) == lake.record()
