"""The signed log, written and read directly. Checkpoints are made to come every five entries."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from projects import flip_a_byte

from repro_pipelines.errors import IntegrityError, NewerFormatError
from repro_pipelines.maintenance.audit import audit
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.decisions import (
    Policy,
    PolicyChange,
    Promotion,
    Recall,
    Reinstatement,
    Verdict,
)
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.trust import chain, signatures
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger

SAID = Actor("test", "run").says("Because.")
# The first two ids start alike, so that an outline cannot tell them apart.
MODELS = ["a" * 64, "a" * 63 + "b", "c" * 64]
KEYS = ["d" * 64, "d" * 63 + "e"]


def verdict(model=MODELS[0], outcome="PASS", key=KEYS[0]):
    return Verdict(
        model=model,
        manifest=None,
        training_key=None,
        declared_key=key,
        verdict=outcome,
        match=None,
        comparison=(),
        runtime=None,
        policy=Policy(),
        self_verified=True,
        **SAID,
    )


def promotion(model=MODELS[0]):
    unused = {"manifest": model, "replaces": None, "candidate": None, "gate": None}
    return Promotion(kind="promotion", model=model, **unused, **SAID)


def recall(model=MODELS[0]):
    return Recall(incident=KEYS[0], models=(model,), **SAID)


@pytest.fixture(autouse=True)
def _short_checkpoints(monkeypatch):
    monkeypatch.setattr(chain, "CHECKPOINT_EVERY", 5)


@pytest.fixture
def ledger(store, tmp_path):
    return Ledger(store, Keys(tmp_path / "keys"))


def append(ledger, *entries):
    for entry in entries:
        ledger.append("p", entry)


def reopened(ledger):
    return Ledger(ledger.store, Keys(ledger.keys.folder)).log("p")


def file(ledger, name):
    return ledger.store.location / layout.log("p") / name


@pytest.fixture
def reads(monkeypatch):
    """The name of each object that any store reads from here on."""
    names = []
    get = Store.get

    def counted(store, path):
        names.append(Path(path).name)
        return get(store, path)

    monkeypatch.setattr(Store, "get", counted)
    return names


models = st.sampled_from(MODELS)
entries = st.one_of(
    st.builds(verdict, models, st.sampled_from(["PASS", "FAIL", "ERROR"]), st.sampled_from(KEYS)),
    st.builds(promotion, models),
    st.builds(recall, models),
    st.builds(lambda model: Reinstatement(model=model, **SAID), models),
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(entries, min_size=4, max_size=18), st.integers(0, 18))
def test_a_reader_that_skips_answers_as_one_that_reads_all(written, revoked_up_to):
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(Store(Path(folder, "store")), Keys(Path(folder, "keys")))
        ledger.keys.rotate("verifier")
        append(ledger, *written[:revoked_up_to])
        ledger.keys.revoke(ledger.keys.public_keys[0].id)
        append(ledger, *written[revoked_up_to:])
        log = reopened(ledger)

        def forbids(entry):
            return entry.kind == "recall" or getattr(entry, "verdict", None) == "FAIL"

        in_force = [*filter(forbids, written[:revoked_up_to]), *written[revoked_up_to:]]
        promoted = [entry.model for entry in in_force if entry.kind == "promotion"]
        assert log.production_model == (promoted[-1] if promoted else None)
        recalled = set()
        for entry in in_force:
            if entry.kind == "recall":
                recalled.update(entry.models)
            elif entry.kind == "reinstatement":
                recalled.discard(entry.model)
        assert log.recalled.keys() == recalled
        verdicts = [entry for entry in in_force if entry.kind == "verdict"]
        for model in MODELS:
            for key in KEYS:
                fails = [v for v in verdicts if (v.verdict, v.declared_key) == ("FAIL", key)]
                newest = [v for v in reversed(verdicts) if v.model == model]
                assert log.verdict_on(model, key) == next(iter(fails + newest), None)
        assert log.entries == in_force
        log.chain.verify_whole()


def test_a_checkpoint_spares_a_reader_the_entries_that_it_does_not_need(ledger, reads):
    append(ledger, verdict(MODELS[2], "FAIL", KEYS[1]), *[promotion()] * 21)
    reads.clear()
    assert reopened(ledger).verdict_on(MODELS[2], KEYS[1]).verdict == "FAIL"
    numbers = [int(name.removesuffix(".json")) for name in reads if name[0].isdigit()]
    assert sorted(numbers) == [1, 20, 21, 22]


def test_a_long_log_with_no_checkpoint_reads_and_gets_one_with_its_next_entry(ledger):
    append(ledger, recall(), *[promotion()] * 6)
    file(ledger, "checkpoint.json").unlink()
    assert MODELS[0] in reopened(ledger).recalled
    append(ledger, promotion())
    assert file(ledger, "checkpoint.json").exists()


@pytest.mark.parametrize("harm", [flip_a_byte, Path.unlink])
def test_a_checkpoint_hides_no_damage_from_a_reader_that_needs_the_entry_or_from_an_audit(
    ledger, harm
):
    append(ledger, verdict(outcome="FAIL"), *[promotion()] * 7)
    harm(file(ledger, "00000001.json"))
    assert reopened(ledger).production_model == MODELS[0]
    with pytest.raises(IntegrityError, match="00000001"):
        reopened(ledger).verdict_on(MODELS[0], KEYS[0])
    with pytest.raises(IntegrityError, match="00000001"):
        reopened(ledger).chain.verify_whole()


@pytest.mark.parametrize("name", ["checkpoint.json", "00000001.json"])
def test_a_checkpoint_or_an_entry_of_another_history_is_refused(ledger, tmp_path, name):
    other = Ledger(Store(tmp_path / "other"), ledger.keys)
    append(other, verdict(), *[promotion()] * 7)
    append(ledger, verdict(outcome="FAIL"), *[promotion()] * 7)
    shutil.copy(file(other, name), file(ledger, name))
    with pytest.raises(IntegrityError, match="another history"):
        reopened(ledger).verdict_on(MODELS[0], KEYS[0])


def truncate(ledger, length, grown_to):
    """Grow the log, and put its entries and head back as they were at an earlier length."""
    append(ledger, *[promotion()] * length)
    head = file(ledger, "head.json").read_bytes()
    append(ledger, *[recall()] * (grown_to - length))
    for number in range(length + 1, grown_to + 1):
        file(ledger, f"{number:08}.json").unlink()
    file(ledger, "head.json").write_bytes(head)


@pytest.mark.parametrize(
    ("length", "lost"), [(2, "entries 3 to 10"), (7, "entries 8 to 10"), (9, "entry 10")]
)
def test_a_log_that_is_shorter_than_its_checkpoint_is_not_read_or_extended(ledger, length, lost):
    truncate(ledger, length, grown_to=12)
    with pytest.raises(IntegrityError, match=f"has lost {lost},"):
        reopened(ledger)
    with pytest.raises(IntegrityError, match=f"has lost {lost},"):
        append(ledger, promotion())
    (problem,) = audit(ledger).problems
    assert f"has lost {lost}," in problem


def test_the_checkpoint_of_a_revoked_key_still_shows_lost_entries(ledger):
    truncate(ledger, 7, grown_to=12)
    ledger.keys.revoke(ledger.keys.public_keys[0].id)
    with pytest.raises(IntegrityError, match="has lost entries 8 to 10"):
        reopened(ledger)


def test_a_checkpoint_that_is_written_while_a_log_is_opened_shows_no_loss(ledger, monkeypatch):
    append(ledger, *[promotion()] * 7)
    list_numbers = chain.numbers

    def list_and_let_a_writer_in(store, folder):
        listed = list_numbers(store, folder)
        monkeypatch.setattr(chain, "numbers", list_numbers)
        append(ledger, *[promotion()] * 5)
        return listed

    monkeypatch.setattr(chain, "numbers", list_and_let_a_writer_in)
    assert len(reopened(ledger).of(Promotion)) == 7


def test_the_checkpoint_of_another_history_is_not_overwritten(ledger, tmp_path):
    other = Ledger(Store(tmp_path / "other"), ledger.keys)
    append(other, *[recall()] * 6)
    append(ledger, *[promotion()] * 10)
    shutil.copy(file(other, "checkpoint.json"), file(ledger, "checkpoint.json"))
    with pytest.raises(IntegrityError, match=r"another history.*keep it"):
        append(ledger, promotion())


def resign(ledger, name, change):
    """Sign a changed statement with the verifier's key, as a later release or a thief would."""
    kind = chain.ENTRY if name[0].isdigit() else signatures.predicate_type("log-checkpoint")
    path = file(ledger, name)
    statement = signatures.verify(ledger.keys, "verifier", kind, path.read_bytes(), name)
    predicate = json.loads(statement.predicate)
    change(predicate)
    path.write_bytes(signatures.sign(ledger.keys, "verifier", statement.subjects, kind, predicate))
    return sha256(path.read_bytes())


def test_a_checkpoint_that_lies_fails_the_audit_and_counts_for_nothing_once_revoked(ledger):
    append(ledger, recall(), *[promotion()] * 6)
    resign(ledger, "checkpoint.json", lambda signed: signed["entries"][0].__setitem__(0, "removal"))
    with pytest.raises(IntegrityError, match=r"checkpoint\.json"):
        reopened(ledger).chain.verify_whole()
    ledger.keys.revoke(ledger.keys.public_keys[0].id)
    assert MODELS[0] in reopened(ledger).recalled


def test_a_checkpoint_that_outlines_an_unknown_kind_asks_for_an_upgrade(ledger):
    append(ledger, *[promotion()] * 7)
    resign(ledger, "checkpoint.json", lambda signed: signed["entries"][0].__setitem__(0, "later"))
    with pytest.raises(NewerFormatError, match="Upgrade"):
        reopened(ledger).of(Recall)


LATER_ENTRIES = {
    "kind": lambda link: link["entry"].update(kind="later"),
    "setting": lambda link: link["entry"]["policy"].update(require_later=True),
    "format": lambda link: link.update(format=3, entry={}),
}


@pytest.mark.parametrize("newer", LATER_ENTRIES)
def test_an_entry_of_a_later_release_asks_for_an_upgrade_and_is_not_called_tampering(
    trained, newer
):
    ledger = trained.ledger
    head = ledger.store.get(layout.log_head("toy"))
    ledger.append("toy", PolicyChange(policy=Policy(), **SAID))
    path = layout.numbered(layout.log("toy"), 3)
    signed = signatures.verify(ledger.keys, "verifier", chain.ENTRY, ledger.store.get(path), path)
    link = json.loads(signed.predicate)
    assert link["format"] == 2
    LATER_ENTRIES[newer](link)
    ledger.store.put(path, signatures.sign(ledger.keys, "verifier", {}, chain.ENTRY, link))
    ledger.store.put(layout.log_head("toy"), head)

    (model,) = (path.name for path in trained.stored("models/*") if path.is_dir())
    for command in (["list"], ["show", model], ["verify", model], ["audit"], ["history", "toy"]):
        answer = trained.repro(*command).failed(2, "Upgrade")
        assert "altered" not in answer["error"]


def test_a_ledger_reads_a_log_once_and_again_after_it_appends(ledger, reads):
    append(ledger, verdict(), promotion())
    reads.clear()
    for _ in range(3):
        assert ledger.log("p").production_model == MODELS[0]
        assert ledger.log("p").verdict_on(MODELS[0], None)
    assert sorted(reads) == ["00000001.json", "00000002.json", "checkpoint.json", "head.json"]
    append(ledger, promotion(MODELS[2]))
    assert ledger.log("p").production_model == MODELS[2]


@pytest.mark.parametrize("grown", ["p", layout.SHARED_LOG])
def test_a_decision_is_not_appended_if_a_log_that_it_rests_on_has_grown(ledger, grown):
    assert (ledger.log("p").production, ledger.shared_log.policy) == (None, Policy())
    Ledger(ledger.store, ledger.keys).append(grown, recall())
    assert not ledger.append_if_unchanged("p", promotion())
    assert ledger.log("p").production is None
    assert ledger.append_if_unchanged("p", promotion())
