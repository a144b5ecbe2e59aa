"""The store and sources at gs:// and az://, against a stand-in, and with a project's variables."""

import os

import polars as pl
import pytest
import services
from data.warehouse import write_version
from deltalake import write_deltalake
from servers import free_port

from repro_pipelines import DeltaSource, FileSource, FolderSource
from repro_pipelines.data import tables
from repro_pipelines.data.sources import ResolvedSources, source_at
from repro_pipelines.data.tables import delta_log
from repro_pipelines.errors import DataError, ReproError, SetupError
from repro_pipelines.store import buckets
from repro_pipelines.store.objects import Store, StoreAccessError

pytestmark = pytest.mark.slow

ROWS = pl.DataFrame({"id": [1, 2]})


@pytest.fixture(scope="module")
def _server():
    with services.blob_server() as server:
        yield server


@pytest.fixture
def server(_server, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "AZURE_")):
            monkeypatch.delenv(name)
    # No request leaves this machine, whatever a client makes of its variables.
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    for scheme in ("gs", "az"):
        endpoints, _ = _server.variables(scheme)
        for name, value in endpoints.items():
            monkeypatch.setenv(name, value)
    return _server


@pytest.fixture(params=["gs", "az"])
def bucket(request, server, tmp_path):
    """The URL of a prefix that can be reached only with the variables of tmp_path's .env."""
    _, variables = server.variables(request.param)
    (tmp_path / ".env").write_text("".join(f"{name}={variables[name]}\n" for name in variables))
    return f"{request.param}://bucket/{tmp_path.name}"


def test_a_store_keeps_objects_and_tables(bucket, tmp_path):
    store = Store(f"{bucket}/store", tmp_path)
    assert (store.create("a", b"1"), store.create("a", b"2"), store.get("a")) == (True, False, b"1")
    first_id, _ = write_version(store, ROWS.head(1))
    _, table = write_version(store, ROWS, first_id)
    assert tables.read(store, table).sort("id").equals(ROWS)
    assert delta_log.files_at(store, "t", 1) == {file.name for file in table.files}


def test_each_kind_of_source_reads(bucket, tmp_path):
    write_deltalake(
        f"{bucket}/delta", ROWS, storage_options=buckets.storage_options(bucket, tmp_path)
    )
    for name, content in {"a.csv": b"id\n1\n", "b.csv": b"id\n2\n", "_SUCCESS": b""}.items():
        Store(f"{bucket}/csv", tmp_path).put(name, content)
    for path, kind in {"delta": DeltaSource, "csv": FileSource, "csv/*.csv": FileSource}.items():
        source = source_at(f"{bucket}/{path}", root=tmp_path)
        assert type(source) is kind
        assert ResolvedSources.now([source], tmp_path).rows().equals(ROWS)
    files = ResolvedSources.now([FolderSource("f", f"{bucket}/csv/b.csv")], tmp_path).rows()
    assert files.rows() == [("b.csv", 5, b"id\n2\n")]


def test_an_empty_object_with_a_folders_name_is_no_file(bucket, tmp_path):
    for name, content in {"photos": b"", "photos/a": b"", "photos/a/1.png": b"1"}.items():
        Store(bucket, tmp_path).put(name, content)
    files = ResolvedSources.now([FolderSource("f", f"{bucket}/photos")], tmp_path).rows()
    assert files["path"].to_list() == ["a/1.png"]


def test_a_missing_bucket_is_no_outage(bucket, tmp_path):
    missing = bucket.replace("://bucket", "://other")
    with pytest.raises(StoreAccessError, match="does not exist"):
        Store(missing, tmp_path).get_if_present("a")
    with pytest.raises(DataError, match="does not exist"):
        FileSource("t", missing).version(tmp_path)


def test_a_url_gets_only_its_own_providers_variables(tmp_path):
    (tmp_path / ".env").write_text("AWS_X=1\nGOOGLE_X=2\nAZURE_X=3\nOTHER=4\n")
    urls = ("s3://b", "gs://b", "az://b", "abfss://b@a.dfs.core.windows.net", tmp_path)
    options = [buckets.storage_options(url, tmp_path) for url in urls]
    assert options == [{"AWS_X": "1"}, {"GOOGLE_X": "2"}, {"AZURE_X": "3"}, {"AZURE_X": "3"}, {}]


def test_a_client_that_cannot_be_made_says_what_to_check_and_shows_no_secret(
    server, tmp_path, monkeypatch
):
    with pytest.raises(SetupError, match=r"Account must be specified\. Check the URL and the AZU"):
        Store("az://bucket/store", tmp_path)
    with pytest.raises(SetupError, match="starts with s3://, gs://, az://"):
        Store("gcs://bucket/store", tmp_path)
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", '"hunter2"')
    with pytest.raises(SetupError, match="GOOGLE_") as refusal:
        Store("gs://bucket/store", tmp_path)
    assert "hunter2" not in str(refusal.value)


def test_a_failed_request_does_not_show_its_sas_token(server, tmp_path):
    variables = "AZURE_STORAGE_ACCOUNT_NAME=dummy\nAZURE_STORAGE_SAS_TOKEN=sv=1&sig=hunter2\n"
    store_url = "az://bucket2/store"
    for more in ("", "AZURE_ALLOW_HTTP=true\n"):
        (tmp_path / ".env").write_text(variables + more)
        for request in (
            lambda: Store(store_url, tmp_path).put("a", b""),
            lambda: FileSource("t", store_url).version(tmp_path),
            lambda: ResolvedSources.now([DeltaSource("t", store_url)], tmp_path),
        ):
            with pytest.raises(ReproError) as failure:
                request()
            assert "hunter2" not in str(failure.value)
