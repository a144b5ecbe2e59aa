"""The stored format can grow: later releases are simulated by subclasses and edited JSON."""

import json
import re
from dataclasses import is_dataclass
from pathlib import Path
from typing import get_args

import pytest

import repro_pipelines
from repro_pipelines.data.sources import source_of
from repro_pipelines.errors import IntegrityError, NewerFormatError
from repro_pipelines.store import format_1, layout
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records import chain  # noqa: F401  It defines the remaining classes.
from repro_pipelines.store.records.base import Value, canonical
from repro_pipelines.store.records.data import Snapshot
from repro_pipelines.store.records.decisions import Policy
from repro_pipelines.store.records.incidents import Scope
from repro_pipelines.store.records.model import Fit, TrainingSpec
from repro_pipelines.store.records.references import Erasable


class LaterFit(Fit, frozen=True):
    weighted: bool = True


class LaterSpec(TrainingSpec, frozen=True):
    fits: tuple[LaterFit, ...]
    partition: str | None = None


class LaterScope(Scope, frozen=True):
    partition: str | None = None


@pytest.fixture
def stored_spec(trained):
    return trained.stored("models/*/training-spec.json")[0].read_bytes()


def test_a_new_field_at_its_default_changes_no_key_at_any_depth(stored_spec):
    today = TrainingSpec.parse(stored_spec, "spec")
    later = LaterSpec.parse(stored_spec, "spec")
    assert later.key == today.key == sha256(stored_spec)
    assert later.declared_key == today.declared_key != today.key
    assert LaterScope(from_version=1).as_json() == Scope(from_version=1).as_json()


def test_a_new_field_that_is_set_changes_the_key_and_this_release_asks_for_an_upgrade(stored_spec):
    later = LaterSpec.parse(stored_spec, "spec").model_copy(update={"partition": "2026-03"})
    assert later.key != sha256(stored_spec)
    with pytest.raises(NewerFormatError, match=r"partition.*Upgrade"):
        TrainingSpec.parse(canonical(later.as_json()), "spec")


def test_a_newer_format_or_kind_of_source_asks_for_an_upgrade_and_damage_does_not(trained):
    snapshot = json.loads(trained.stored("records/snapshots/*")[0].read_bytes())
    newer_source = snapshot["sources"][0] | {"connector": "later"}
    with pytest.raises(NewerFormatError, match="Upgrade"):
        Snapshot.parse(canonical(snapshot | {"format": 3, "rows": "many"}), "snapshot")
    newer = Snapshot.parse(canonical(snapshot | {"sources": [newer_source]}), "snapshot")
    with pytest.raises(NewerFormatError, match="Upgrade"):
        source_of(*newer.sources)
    for damaged in (canonical(snapshot).replace(b'"rows"', b'"rovs"'), b"[1]", b"{"):
        with pytest.raises(IntegrityError):
            Snapshot.parse(damaged, "snapshot")


def test_every_setting_of_the_first_release_is_always_stored():
    assert len(Policy().as_json()) == 9


def value_classes(parent=Value):
    for child in parent.__subclasses__():
        yield child
        yield from value_classes(child)


def types_in(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from types_in(argument)


def test_no_record_embeds_a_public_dataclass():
    fields = [field for kind in value_classes() for field in kind.model_fields.values()]
    embedded = [kind for field in fields for kind in types_in(field.annotation)]
    assert len(embedded) > 200
    assert [kind for kind in embedded if isinstance(kind, type) and is_dataclass(kind)] == []


def test_the_worker_of_format_1_is_the_released_one():
    released = "5113d9f0f999181ee5ffa3ce988730e082fe4c04035d39daccd4a5b6cca76846"
    assert sha256(format_1.worker()) == released


def test_an_erasable_text_reads_back_and_its_digest_confirms_no_guess(store):
    text = Erasable.of("customer = 77")
    text.save(store)
    stored = Erasable.parse(canonical(text.as_json()), "text")
    assert text.as_json().keys() == {"sha256"}
    assert stored.read(store) == "customer = 77"
    assert stored.sha256 != Erasable.of("customer = 77").sha256


def test_only_the_layout_spells_out_the_stores_paths():
    folders = "|".join(layout.TOP_FOLDERS)
    files = Path(repro_pipelines.__file__).parent.rglob("*.py")
    spelling = [file.name for file in files if re.search(rf'"({folders})/', file.read_text())]
    assert spelling == ["layout.py"]
