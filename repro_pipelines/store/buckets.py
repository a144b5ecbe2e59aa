"""Reaching S3, Google Cloud Storage and Azure with the variables of a project's .env file.

obstore and deltalake read those of the environment by themselves. The file's are handed to them,
so that they stay with their project.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import ObjectStore, from_url

from repro_pipelines.errors import SetupError, summary
from repro_pipelines.project import dotenv_variables

REQUESTS_AT_ONCE = 32
USUAL_SCHEMES = ("s3://", "gs://", "az://")
_MOST_RETRIES = 4


@dataclass(frozen=True)
class _Cloud:
    """One provider's object store.

    Attributes:
        schemes: What its URLs start with.
        prefix: What its variables start with.
        settings: obstore's name for a setting, by the rest of its variable's name in lower case.
            obstore refuses one that it does not know. Of two names for one, the later wins.
    """

    schemes: tuple[str, ...]
    prefix: str
    settings: Mapping[str, str]


def _as_they_are(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_S3 = _Cloud(
    ("s3://", "s3a://"),
    "AWS_",
    _as_they_are(
        "access_key_id",
        "checksum_algorithm",
        "conditional_put",
        "container_authorization_token_file",
        "container_credentials_full_uri",
        "container_credentials_relative_uri",
        "default_region",
        "endpoint",
        "region",
        "request_payer",
        "role_arn",
        "role_session_name",
        "s3_express",
        "secret_access_key",
        "server_side_encryption",
        "session_token",
        "skip_signature",
        "sse_bucket_key_enabled",
        "sse_customer_key_base64",
        "sse_kms_key_id",
        "unsigned_payload",
        "virtual_hosted_style_request",
        "web_identity_token_file",
    )
    | {"endpoint_url": "endpoint", "endpoint_url_s3": "endpoint"},
)
_GCS = _Cloud(
    ("gs://",),
    "GOOGLE_",
    _as_they_are(
        "application_credentials",
        "base_url",
        "bearer_token",
        "service_account",
        "service_account_key",
        "skip_signature",
    )
    | {"service_account_path": "service_account"},
)
_AZURE = _Cloud(
    ("az://", "abfs://", "abfss://", "azure://"),
    "AZURE_",
    _as_they_are(
        "authority_host",
        "client_id",
        "client_secret",
        "endpoint",
        "federated_token_file",
        "msi_endpoint",
        "msi_resource_id",
        "object_id",
        "skip_signature",
        "tenant_id",
        "use_azure_cli",
        "use_fabric_endpoint",
    )
    | {
        "storage_access_key": "account_key",
        "storage_account_key": "account_key",
        "storage_account_name": "account_name",
        "storage_authority_host": "authority_host",
        "storage_client_id": "client_id",
        "storage_client_secret": "client_secret",
        "storage_endpoint": "endpoint",
        "storage_sas_key": "sas_key",
        "storage_sas_token": "sas_key",
        "storage_tenant_id": "tenant_id",
        "storage_token": "token",
        "storage_use_emulator": "use_emulator",
    },
)
# obstore takes the HTTP client's settings apart from the store's.
_CLIENT_SETTINGS = frozenset(
    {
        "allow_http",
        "allow_invalid_certificates",
        "connect_timeout",
        "proxy_ca_certificate",
        "proxy_excludes",
        "proxy_url",
        "timeout",
    }
)

# obstore gives an error's code only in its message: in the response's XML, or after a deletion.
_ERROR_CODE = re.compile(r"(?:<Code>|\(code: )(\w+)")
_ACCESS_DENIED = "access is denied. Check the credentials, and what they are allowed to do."
_LASTING_CAUSES = {
    "AccessDenied": _ACCESS_DENIED,
    "AuthenticationFailed": _ACCESS_DENIED,
    "AuthenticationRequired": _ACCESS_DENIED,
    "AuthorizationFailure": _ACCESS_DENIED,
    "AuthorizationPermissionMismatch": _ACCESS_DENIED,
    "ContainerNotFound": "the container does not exist. Create it, or check the URL.",
    "InvalidAccessKeyId": "the access key is not known. Check AWS_ACCESS_KEY_ID.",
    "InvalidAuthenticationInfo": _ACCESS_DENIED,
    "NoAuthenticationInformation": _ACCESS_DENIED,
    "NoSuchBucket": "the bucket does not exist. Create it, or check the URL.",
    "SignatureDoesNotMatch": "the secret does not match the key. Check AWS_SECRET_ACCESS_KEY.",
}


def _cloud_of(location: Path | str) -> _Cloud | None:
    clouds = (_S3, _GCS, _AZURE)
    return next((cloud for cloud in clouds if str(location).startswith(cloud.schemes)), None)


def is_object_store(location: Path | str) -> bool:
    """Tell whether a location is a URL of S3, Google Cloud Storage or Azure."""
    return _cloud_of(location) is not None


def storage_options(location: Path | str, project: Path) -> dict[str, str]:
    """Return the project's variables for a URL as deltalake takes them, or none for a folder."""
    cloud = _cloud_of(location)
    if cloud is None:
        return {}
    variables = dotenv_variables(project)
    return {name: value for name, value in variables.items() if name.startswith(cloud.prefix)}


def connect(url: str, options: dict[str, str]) -> ObjectStore:
    """Return a client for the objects under a URL, given its `storage_options`."""
    cloud = _cloud_of(url)
    try:
        return from_url(url) if cloud is None else _connect_to(cloud, url, options)
    except (BaseError, ValueError) as error:
        if cloud is None:
            advice = f"The URL of an object store starts with {', '.join(USUAL_SCHEMES)}."
        else:
            advice = f"Check the URL and the {cloud.prefix}* variables."
        # A library that cannot parse a credential quotes it.
        cause = summary(error).partition('"')[0].rstrip(": .")
        raise SetupError(f"Cannot open {url}: {cause}. {advice}") from None


def _connect_to(cloud: _Cloud, url: str, options: dict[str, str]) -> ObjectStore:
    given = {name.removeprefix(cloud.prefix).lower(): value for name, value in options.items()}
    config: Any = {key: given[name] for name, key in cloud.settings.items() if name in given}
    client: Any = {name: given[name] for name in given.keys() & _CLIENT_SETTINGS}
    return from_url(
        url,
        config=config,
        client_options=client or None,
        retry_config={"max_retries": _MOST_RETRIES},
    )


def lasting_cause(error: Exception) -> str | None:
    """Return why an object store refused a request and what to do, or None if a retry may pass."""
    if code := _ERROR_CODE.search(str(error)):
        return _LASTING_CAUSES.get(code[1])
    # The response to a HEAD request has no body, and so no code.
    if isinstance(error, PermissionDeniedError | UnauthenticatedError):
        return _ACCESS_DENIED
    return None
