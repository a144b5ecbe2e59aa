"""Finding an Iceberg table through the catalog that a project configures.

pyiceberg reads its configuration once, when it is imported, so every project in a process would
get the first one's. This reads the same files and variables for one project at a time.

A catalog's properties hold secrets, and leave this module in no message.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro_pipelines.errors import DataError, ReproError, SetupError, TransientError, summary
from repro_pipelines.project import dotenv_variables, setting

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog
    from pyiceberg.table import Table

_FILE_NAME = ".pyiceberg.yaml"
_CREDENTIALS = {
    "access-key-id": "AWS_ACCESS_KEY_ID",
    "secret-access-key": "AWS_SECRET_ACCESS_KEY",
    "session-token": "AWS_SESSION_TOKEN",
}
_WAYS_TO_SIGN_IN = (".access-key-id", ".role-arn", ".profile-name", ".anonymous")


def load_table(source: str, table: str, catalog: str | None, root: Path) -> "Table":
    """Return a table as it is now. Nothing is created, whatever is mistyped."""
    files = _configuration_files(root)
    name = catalog or _default_catalog(files, root)
    properties = _properties_in_files(files, name) | _properties_in_variables(name, root)
    if not properties:
        raise SetupError(
            f"Source {source} needs the catalog {name!r}, which is not configured. Add it to "
            f"{root / _FILE_NAME}, or set {_variable_prefix(name)}URI."
        )
    properties = _aws_properties(properties, root) | properties
    try:
        with _connect(name, properties, root) as connection:
            return connection.load_table(table)
    except ReproError:
        raise
    except Exception as error:
        failure = _failure(source, table, name, error)
    # Raised out here, it has no link to the library's error, which Dagster would record with it.
    raise failure


def _configuration_files(root: Path) -> list[dict[str, Any]]:
    """Return the content of each configuration file, from the most specific."""
    folders = [root, Path.home()]
    if home := setting(root, "PYICEBERG_HOME"):
        folders.insert(0, root / Path(home).expanduser())
    files = [folder / _FILE_NAME for folder in folders]
    return [_read_configuration(file) for file in files if file.is_file()]


def _read_configuration(file: Path) -> dict[str, Any]:
    import strictyaml

    try:
        content = _with_lowercase_keys(strictyaml.load(file.read_text(encoding="utf-8")).data or {})
        content["catalog"] = {name: dict(it) for name, it in content.get("catalog", {}).items()}
        return content
    except Exception as error:  # The parser's message quotes the file.
        mark = getattr(error, "problem_mark", None)
    line = f", at line {mark.line + 1}" if mark else ""
    raise SetupError(
        f"{file} is not as pyiceberg expects it{line}. It needs YAML without braces or brackets, "
        "with each catalog's properties under `catalog:` and the catalog's name."
    )


def _with_lowercase_keys(mapping: dict[str, Any]) -> dict[str, Any]:
    return {
        key.lower(): _with_lowercase_keys(value) if isinstance(value, dict) else value
        for key, value in mapping.items()
    }


def _default_catalog(files: list[dict[str, Any]], root: Path) -> str:
    names = [setting(root, "PYICEBERG_DEFAULT_CATALOG")]
    names += [file.get("default-catalog") for file in files]
    return str(next(filter(None, names), "default"))


def _properties_in_files(files: list[dict[str, Any]], catalog: str) -> dict[str, Any]:
    """Return a catalog's properties from the first file that has any."""
    candidates = (file["catalog"].get(catalog.lower()) for file in files)
    return next(filter(None, candidates), {})


def _properties_in_variables(catalog: str, root: Path) -> dict[str, str]:
    """Return the properties that variables give. S3__ACCESS_KEY_ID is `s3.access-key-id`."""
    prefix = _variable_prefix(catalog)
    properties = {}
    for variable in [*dotenv_variables(root), *os.environ]:
        if variable.upper().startswith(prefix) and (value := setting(root, variable)):
            key = variable[len(prefix) :].lower().replace("__", ".").replace("_", "-")
            properties[key] = value
    return properties


def _variable_prefix(catalog: str) -> str:
    return f"PYICEBERG_CATALOG__{catalog.upper().replace('-', '_')}__"


def _aws_properties(own_properties: dict[str, Any], root: Path) -> dict[str, str]:
    """Return the project's AWS_* variables as properties, to go beneath a catalog's own."""
    endpoint = setting(root, "AWS_ENDPOINT_URL_S3") or setting(root, "AWS_ENDPOINT_URL")
    region = setting(root, "AWS_REGION") or setting(root, "AWS_DEFAULT_REGION")
    properties = {"s3.endpoint": endpoint, "client.region": region}
    if not region and (endpoint or "s3.endpoint" in own_properties):
        # Otherwise pyiceberg asks Amazon about a bucket that is somewhere else.
        properties["client.region"] = "us-east-1"
    # A token is good only with its own key, so credentials are taken as a whole or not at all.
    if not any(key.endswith(_WAYS_TO_SIGN_IN) for key in own_properties):
        for key, variable in _CREDENTIALS.items():
            properties[f"client.{key}"] = setting(root, variable)
    return {key: value for key, value in properties.items() if value}


def _connect(name: str, properties: dict[str, Any], root: Path) -> "Catalog":
    """Open a catalog with these properties alone."""
    from pyiceberg import catalog as catalogs

    if "py-catalog-impl" in properties:
        return catalogs.load_catalog(name, **properties)
    try:
        kind = catalogs.CatalogType(properties["type"].lower()) if "type" in properties else None
        kind = kind or catalogs.infer_catalog_type(name, properties)
    except ValueError:  # Its message quotes the URI.
        kind = None
    if kind is None:
        known = ", ".join(known.value for known in catalogs.CatalogType)
        raise SetupError(f"Catalog {name!r} needs a `uri`, or a `type` that is one of: {known}.")
    if kind == catalogs.CatalogType.SQL:
        properties = properties | {
            "uri": _database_url(name, properties["uri"], root),
            # pyiceberg would otherwise create the catalog's own tables, or migrate them.
            "init_catalog_tables": "false",
            "schema_version": "v0",
        }
    return catalogs.AVAILABLE_CATALOGS[kind](name, properties)


def _database_url(catalog: str, uri: str, root: Path) -> Any:
    """Return a SQL catalog's URL. A SQLite file is found from the root, and must exist."""
    from sqlalchemy import make_url

    url = make_url(uri)
    if url.get_backend_name() != "sqlite" or "uri" in url.query:
        return url
    file = root / (url.database or "")
    if not file.is_file():
        raise SetupError(f"Catalog {catalog!r} is missing: there is no file {file}. Check its uri.")
    return url.set(database=str(file))


def _failure(source: str, table: str, catalog: str, error: Exception) -> ReproError:
    """Return the error to show for a library's, whose message may quote a URL or a token."""
    kind = type(error).__name__
    for_details = f"`pyiceberg --catalog {catalog} describe {table}` shows the details."
    if kind in ("NoSuchTableError", "NoSuchNamespaceError", "NoSuchIcebergTableError"):
        return DataError(
            f"Source {source} is missing: catalog {catalog!r} has no Iceberg table {table!r}."
        )
    if kind in ("NotInstalledError", "ModuleNotFoundError"):
        return SetupError(f"Catalog {catalog!r} needs another package. {summary(error)}")
    if kind == "ValidationError":
        return DataError(
            f"Source {source} has metadata that pyiceberg does not understand, such as a `variant` "
            f"column. {for_details}"
        )
    if kind in ("OSError", "FileNotFoundError", "PermissionError"):  # These name only a file.
        return TransientError(f"The metadata of source {source} does not read: {summary(error)}")
    return TransientError(
        f"Source {source} does not load from catalog {catalog!r} ({kind}). Check the catalog's "
        f"settings. {for_details}"
    )
