"""Reaching S3 with the AWS_* variables of a project's .env file.

obstore and deltalake read those of the environment by themselves. The file's are handed to them,
so that they stay with their project.
"""

import re
from pathlib import Path
from typing import Any

from obstore.exceptions import PermissionDeniedError
from obstore.store import ObjectStore, S3Store, from_url

from repro_pipelines.project import dotenv_variables

_PREFIX = "AWS_"
_MOST_RETRIES = 4

# obstore refuses a setting that it does not know, and takes the HTTP client's apart from S3's.
_S3_SETTINGS = frozenset(
    {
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
    }
)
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
_ENDPOINT_ALIASES = ("endpoint_url", "endpoint_url_s3")
"""From the general to the specific, which wins."""

# obstore gives S3's error code only in its message: in the response's XML, or after a deletion.
_ERROR_CODE = re.compile(r"(?:<Code>|\(code: )(\w+)")
_ACCESS_DENIED = "access is denied. Check the credentials, and what they are allowed to do."
_LASTING_CAUSES = {
    "AccessDenied": _ACCESS_DENIED,
    "InvalidAccessKeyId": "the access key is not known. Check AWS_ACCESS_KEY_ID.",
    "NoSuchBucket": "the bucket does not exist. Create it, or check REPRO_STORE.",
    "SignatureDoesNotMatch": "the secret does not match the key. Check AWS_SECRET_ACCESS_KEY.",
}


def storage_options(location: Path | str, project: Path) -> dict[str, str]:
    """Return the project's AWS_* variables as deltalake takes them, or none for a folder."""
    if not str(location).startswith(("s3://", "s3a://")):
        return {}
    variables = dotenv_variables(project)
    return {name: value for name, value in variables.items() if name.startswith(_PREFIX)}


def connect(url: str, options: dict[str, str]) -> ObjectStore:
    """Return a client for the objects under a URL, given its `storage_options`."""
    if not url.startswith(("s3://", "s3a://")):
        return from_url(url)
    settings = {name.removeprefix(_PREFIX).lower(): value for name, value in options.items()}
    for alias in _ENDPOINT_ALIASES:
        if alias in settings:
            settings["endpoint"] = settings[alias]
    config: Any = {name: settings[name] for name in settings.keys() & _S3_SETTINGS}
    client: Any = {name: settings[name] for name in settings.keys() & _CLIENT_SETTINGS}
    return S3Store.from_url(
        url,
        config=config,
        client_options=client or None,
        retry_config={"max_retries": _MOST_RETRIES},
    )


def lasting_cause(error: Exception) -> str | None:
    """Return why S3 refused a request and what to do, or None if a retry may succeed."""
    if code := _ERROR_CODE.search(str(error)):
        return _LASTING_CAUSES.get(code[1])
    # The response to a HEAD request has no body, and so no code.
    if isinstance(error, PermissionDeniedError):
        return _ACCESS_DENIED
    return None
