"""A refusal by S3 names its cause, and only what may pass is retried."""

import pytest
from obstore.exceptions import GenericError

from repro_pipelines.errors import SetupError, TransientError
from repro_pipelines.store.buckets import lasting_cause
from repro_pipelines.store.objects import Store


def assert_refused(cause, request, *arguments):
    with pytest.raises(SetupError, match=cause) as refusal:
        request(*arguments)
    assert not isinstance(refusal.value, TransientError)
    assert "<" not in str(refusal.value)


def test_a_missing_bucket_is_neither_an_outage_nor_a_missing_object(s3, tmp_path):
    store = Store("s3://no-bucket/store", tmp_path)
    cause = "s3://no-bucket/store/.*: the bucket does not exist"
    assert_refused(cause, store.require_present)
    assert_refused(cause, store.get_if_present, "a")
    assert_refused(cause, store.create, "a", b"")
    assert Store("s3://bucket/store", tmp_path).get_if_present("a") is None


def test_wrong_credentials_are_named_and_not_retried(s3, tmp_path, monkeypatch):
    for variable, value, cause in [
        ("AWS_SECRET_ACCESS_KEY", "wrong", "Check AWS_SECRET_ACCESS_KEY"),
        ("AWS_ACCESS_KEY_ID", "wrong", "Check AWS_ACCESS_KEY_ID"),
        ("AWS_SKIP_SIGNATURE", "true", "access is denied"),
    ]:
        monkeypatch.setenv(variable, value)
        store = Store("s3://bucket/store", tmp_path)
        assert_refused(cause, store.require_present)
        assert_refused(cause, store.get, "a")
        assert_refused(cause, store.put, "a", b"")
        assert_refused(cause, store.delete, "a")
        assert_refused("access is denied", store.exists, "a")


@pytest.mark.parametrize("message", ["<Error><Code>SlowDown</Code></Error>", "Connection refused"])
def test_an_overload_or_an_outage_may_pass(message):
    assert lasting_cause(GenericError(message)) is None
