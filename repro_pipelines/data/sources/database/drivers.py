"""From a database's URL to a connection, through the driver that its scheme names.

No message here quotes any part of a URL: in a mistyped one, even the scheme may be the password.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import adbc_driver_manager as adbc

from repro_pipelines.errors import SetupError

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection

_URL = re.compile(r"(?P<scheme>(?P<driver>[a-z]\w*)(\+\w+)?):(?P<rest>.+)", re.ASCII | re.DOTALL)
_DRIVER_NOT_FOUND = "[Driver Manager] Could not load"
_SNOWFLAKE_OPTIONS = {
    # By default, a timestamp after the year 2262 silently overflows.
    "adbc.snowflake.sql.client_option.max_timestamp_precision": "nanoseconds_error_on_overflow"
}


@contextmanager
def connect(url: str, root: Path) -> Iterator["Connection"]:
    """Open a connection in which no transaction has begun."""
    parts = _URL.fullmatch(url.strip())
    if parts is None:
        raise SetupError(
            "It must start with its driver's name, as in postgresql://, sqlite:/// or duckdb:///."
        )
    driver = parts["driver"]
    rest = parts["rest"]
    with ExitStack() as resources:
        if driver in ("postgres", "postgresql"):
            connection = _open("postgresql", f"postgresql://{_after_slashes(rest)}", {})
        elif driver == "sqlite":
            connection = _open(driver, f"{_existing_file(rest, root).as_uri()}?mode=ro", {})
        elif driver == "duckdb":
            scratch = resources.enter_context(tempfile.TemporaryDirectory(prefix="repro-"))
            connection = _open_duckdb(_existing_file(rest, root), scratch)
        else:
            connection = _open(driver, *_uri_and_options(parts["scheme"], rest))
        yield resources.enter_context(connection)


def _after_slashes(rest: str) -> str:
    if not rest.startswith("//"):
        raise SetupError("Its driver's name must be followed by ://.")
    return rest.removeprefix("//")


def _existing_file(rest: str, root: Path) -> Path:
    """Return the file that a URL names: three slashes lead a relative path, and four any other."""
    path = unquote(_after_slashes(rest).removeprefix("/"))
    file = root.absolute() / path
    if not file.is_file():
        raise SetupError(
            f"There is no file at its path. After three slashes, a path starts at {root}; "
            "an absolute path makes four."
        )
    return file


def _uri_and_options(scheme: str, rest: str) -> tuple[str | None, dict[str, str]]:
    """Return what a driver is given: its own URI, if any, and the options that follow a `#`.

    As with ADBC's driver manager, `name://...` is the URI itself, and `name:...` is followed by it.
    """
    address, _, fragment = rest.partition("#")
    # A plus sign is no space here, since keys in base 64 have them.
    pairs = [pair.partition("=") for pair in fragment.split("&") if pair]
    options = {unquote(name): unquote(value) for name, _, value in pairs}
    if scheme == "snowflake":  # Its URIs have no scheme.
        return address.removeprefix("//") or None, _SNOWFLAKE_OPTIONS | options
    if address in ("", "//"):
        return None, options
    return f"{scheme}:{address}" if address.startswith("//") else address, options


def _open(driver: str, uri: str | None, options: dict[str, str]) -> "Connection":
    """Connect through the driver's Python package, or else through its manifest or library."""
    from adbc_driver_manager import dbapi  # It is slow to import, as it brings in pandas.

    arguments: dict[str, Any] = {"autocommit": True}
    if uri:
        arguments["uri"] = uri
    if options:
        arguments["db_kwargs"] = options
    if find_spec(f"adbc_driver_{driver}"):
        package = import_module(f"adbc_driver_{driver}.dbapi")
        connection: Connection = package.connect(**arguments)
        return connection
    try:
        return dbapi.connect(driver, **arguments)
    except adbc.Error as error:
        if _DRIVER_NOT_FOUND not in str(error):
            raise
    raise SetupError(
        "No ADBC driver has the name that it starts with. For a URL that starts with NAME:, "
        "install the package adbc-driver-NAME, or a driver whose manifest is NAME.toml."
    )


def _open_duckdb(file: Path, scratch: str) -> "Connection":
    """Open a DuckDB file for reading. The driver's own `connect` can only open it for writing."""
    from adbc_driver_manager import dbapi

    package = import_module("adbc_driver_duckdb")
    options = {
        "path": str(file),
        "access_mode": "READ_ONLY",
        "temp_directory": scratch,
        "autoinstall_known_extensions": "false",
    }
    return dbapi.connect(
        package.driver_path(), entrypoint="duckdb_adbc_init", db_kwargs=options, autocommit=True
    )
