"""The verifier: train again from the store alone, compare, and sign a verdict."""

import logging

from repro_pipelines.errors import (
    IntegrityError,
    NewerFormatError,
    ReproError,
    TransientError,
    listed,
)
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import open_workspace
from repro_pipelines.pipeline import Compute
from repro_pipelines.registry import bundles, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.replay import verdicts
from repro_pipelines.replay.trainings import Training, compare_trainings
from repro_pipelines.replay.verdicts import Retraining
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store, StoreAccessError
from repro_pipelines.store.records.decisions import Actor, Candidate, Verdict
from repro_pipelines.store.records.model import runtime_differences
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
    pipeline_log = ledger.log(candidate.pipeline)
    policy = ledger.shared_log.policy
    bundle = None
    try:
        # 1. The builder signed it.
        bundle = bundles.open_bundle(ledger, candidate.model)

        # 2. It has no verdict that still stands.
        earlier = pipeline_log.verdict_on(bundle.id, bundle.declared_key)
        if earlier and not again and verdicts.still_stands(earlier, bundle, policy):
            log.info("Model %s has been replayed before: %s.", short(bundle.id), earlier.verdict)
            return earlier

        # 3. Every byte behind it is as it was signed.
        if problems := verify.damage(ledger.store, bundle):
            raise IntegrityError(listed(problems, 3))

        # 4. It is trained again, and the outcome is judged.
        retraining = _retrain(ledger.store, runner, bundle, limits)
        self_verified = runner.keys.can_sign_as("builder")
        judgement = verdicts.judge(
            retraining, bundle.provenance, policy, self_verified=self_verified
        )
    except (TransientError, StoreAccessError, NewerFormatError):
        raise  # None of these says anything about the model.
    except ReproError as error:
        judgement = verdicts.incomplete(error)

    # 5. The verdict is signed, whatever it is.
    verdict = Verdict(
        model=candidate.model,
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
    ledger.append(candidate.pipeline, verdict)
    return _verdict_that_counts(ledger, candidate.pipeline, verdict)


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
        replayed = Training.run_in(workspace)
        agreement = compare_trainings(workspace, Training.recorded_in(bundle, workspace), replayed)

        runtime = workspace.runtime
        machine_differences = runtime_differences(provenance.runtime, runtime, gpu=spec.gpu)
        repeats_here = False
        if machine_differences and agreement.match is None:
            log.info(
                "It differs, and so does this machine. "
                "Training once more, to tell which is the cause."
            )
            repetition = compare_trainings(workspace, replayed, Training.run_in(workspace))
            repeats_here = repetition.match is not None
    return Retraining(agreement, runtime, machine_differences, repeats_here)


def _verdict_that_counts(ledger: Ledger, pipeline: str, signed: Verdict) -> Verdict:
    """Return the verdict that was just signed, unless a FAIL of the same inputs overrules it."""
    standing = ledger.log(pipeline).verdict_on(signed.model, signed.attached_to)
    if standing and standing.verdict == "FAIL" and signed.verdict != "FAIL":
        log.info(
            "This replay gave %s, but a FAIL stays: it is about the same inputs.", signed.verdict
        )
        return standing
    return signed.explained(ledger.store)
