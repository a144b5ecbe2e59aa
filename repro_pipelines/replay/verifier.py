"""The verifier: train again from the store alone, compare, and sign a verdict."""

import logging
from contextlib import suppress

from repro_pipelines.errors import (
    IntegrityError,
    NewerFormatError,
    ReproError,
    TrainerError,
    TransientError,
    listed,
)
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import TrainingWorkspace, open_workspace
from repro_pipelines.pipeline import Compute
from repro_pipelines.registry import bundles, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.replay import clock, verdicts
from repro_pipelines.replay.trainings import Agreement, Training, compare_trainings
from repro_pipelines.replay.verdicts import Retraining
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store, StoreAccessError
from repro_pipelines.store.records.decisions import Candidate, Verdict
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.model import Provenance
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)


def replay(
    ledger: Ledger,
    runner: Runner,
    candidate: Candidate,
    actor: Actor,
    *,
    limits: Compute | None = None,
    again: bool = False,
) -> Verdict:
    """Replay a candidate's model, sign the verdict, and return the verdict that counts.

    Args:
        ledger: The store and its logs.
        runner: Runs the trainer.
        candidate: Names the model.
        actor: Who is replaying it.
        limits: Limits on time and memory, in place of those that the model was trained under.
        again: Replay it even if it has a PASS or a FAIL that still stands.
    """
    ledger.keys.require_signer("verifier")
    earlier = None if again else _standing_verdict(ledger, candidate)
    if earlier:
        log.info("Model %s has been replayed before: %s.", short(earlier.model), earlier.verdict)
        return earlier
    verdict = unsigned_verdict(ledger, runner, candidate.model, actor, limits)
    ledger.append(candidate.pipeline, verdict)
    return _verdict_that_counts(ledger, candidate.pipeline, verdict)


def _standing_verdict(ledger: Ledger, candidate: Candidate) -> Verdict | None:
    """Return a model's PASS or FAIL, if it has one that still stands."""
    pipeline_log = ledger.log(candidate.pipeline)
    policy = ledger.shared_log.policy
    with suppress(ReproError):  # A replay then says what is wrong with the model.
        bundle = bundles.open_bundle(ledger, candidate.model)
        earlier = pipeline_log.verdict_on(bundle.id, bundle.declared_key)
        if earlier and verdicts.still_stands(earlier, bundle, policy):
            return earlier
    return None


def unsigned_verdict(
    ledger: Ledger, runner: Runner, model: str, actor: Actor, limits: Compute | None = None
) -> Verdict:
    """Replay a model, and return the verdict that the verifier would sign. This writes nothing."""
    policy = ledger.shared_log.policy
    bundle = None
    try:
        # 1. The builder signed it.
        bundle = bundles.open_bundle(ledger, model)

        # 2. Every byte behind it is as it was signed.
        if problems := verify.damage(ledger.store, bundle):
            raise IntegrityError(listed(problems, 3))

        # 3. It is trained again, and the outcome is judged.
        retraining = _retrain(ledger.store, runner, bundle, limits)
        self_verified = runner.keys.can_sign_as("builder")
        judgement = verdicts.judge(
            retraining, bundle.provenance, policy, self_verified=self_verified
        )
    except (TransientError, StoreAccessError, NewerFormatError):
        raise  # None of these says anything about the model.
    except ReproError as error:
        judgement = verdicts.incomplete(error)

    return Verdict(
        model=model,
        manifest=bundle.manifest if bundle else None,
        training_key=bundle.provenance.training_key if bundle else None,
        declared_key=bundle.declared_key if bundle else None,
        verdict=judgement.outcome,
        match=judgement.match,
        comparison=judgement.comparison,
        runtime=judgement.runtime,
        error=judgement.error,
        policy=policy,
        self_verified=ledger.keys.can_sign_as("builder"),
        **actor.says(judgement.reason),
    )


def _retrain(store: Store, runner: Runner, bundle: Bundle, limits: Compute | None) -> Retraining:
    """Train a model's spec again, and compare the result with what the builder signed."""
    provenance = bundle.provenance
    spec = provenance.spec
    if limits is None:
        limits = provenance.compute.declared()
    with open_workspace(
        store, runner, "verifier", spec, provenance.folds_record, limits
    ) as workspace:
        log.info("Replaying model %s from the store.", short(bundle.id))
        recorded = Training.recorded_in(bundle, workspace)
        moves_clock = clock.is_moved_for(spec)
        if moves_clock:
            replayed, agreement = _replay_at_later_date(workspace, provenance, recorded)
        else:
            replayed, agreement = _train_and_compare(workspace, recorded)

        runtime = workspace.runtime
        machine_differences = verdicts.machine_differences(provenance, runtime)

        # A metric such as AUC stays the same while the date scales every prediction.
        claims_same_predictions = agreement.match in ("identical", "equivalent")
        if moves_clock and claims_same_predictions and recorded.predictions != replayed.predictions:
            moved = clock.predictions_that_move(workspace, provenance, recorded.folder())
            if moved:
                agreement = Agreement(None, agreement.files, moved)

        matches_at_real_time = False
        repeats_here = False
        if agreement.match is None and (moves_clock or machine_differences):
            log.info("It differs. Training once more, to tell what the cause is.")
            repetition = Training.run_in(workspace)
            matches_at_real_time = moves_clock and _match(workspace, recorded, repetition)
            if machine_differences and not matches_at_real_time:
                repeats_here = _match(workspace, replayed, repetition)
    return Retraining(agreement, runtime, machine_differences, repeats_here, matches_at_real_time)


def _train_and_compare(
    workspace: TrainingWorkspace, recorded: Training
) -> tuple[Training, Agreement]:
    replayed = Training.run_in(workspace)
    return replayed, compare_trainings(workspace, recorded, replayed)


def _match(workspace: TrainingWorkspace, one: Training, other: Training) -> bool:
    return compare_trainings(workspace, one, other).match is not None


def _replay_at_later_date(
    workspace: TrainingWorkspace, provenance: Provenance, recorded: Training
) -> tuple[Training, Agreement]:
    """Train and compare with the clock moved. An error says so if the real time avoids it."""
    try:
        return _train_and_compare(clock.at_later_date(workspace, provenance), recorded)
    except TrainerError as error:
        log.info("It stopped. Training once more, to tell what the cause is.")
        if not _match(workspace, recorded, Training.run_in(workspace)):
            raise
        raise TrainerError(f"{error} {verdicts.MATCHES_AT_REAL_TIME}") from error


def _verdict_that_counts(ledger: Ledger, pipeline: str, signed: Verdict) -> Verdict:
    """Return the verdict that was just signed, unless a FAIL of the same inputs overrules it."""
    standing = ledger.log(pipeline).verdict_on(signed.model, signed.attached_to)
    if standing and standing.verdict == "FAIL" and signed.verdict != "FAIL":
        log.info(
            "This replay gave %s, but a FAIL stays: it is about the same inputs.", signed.verdict
        )
        return standing
    return signed.explained(ledger.store)
