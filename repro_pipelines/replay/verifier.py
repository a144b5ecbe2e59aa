"""The verifier: train again from the store alone, compare, and sign a verdict."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, Self

from repro_pipelines.errors import (
    IntegrityError,
    NewerFormatError,
    ReproError,
    TransientError,
    listed,
)
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import TrainingWorkspace, open_workspace
from repro_pipelines.pipeline import Compute
from repro_pipelines.registry import bundles, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.replay import matching
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.decisions import (
    Actor,
    Candidate,
    Compared,
    Match,
    Policy,
    Verdict,
)
from repro_pipelines.store.records.metrics import (
    shipped_metrics,
)
from repro_pipelines.store.records.model import Runtime, runtime_differences
from repro_pipelines.store.records.references import Erasable
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.policy import objections

log = logging.getLogger(__name__)

_MOST_FILES_SHOWN = 20
_MEANINGS: dict[Match, str] = {
    "identical": "The weights are identical, and so are the metrics.",
    "equivalent": "The files differ, but every prediction and metric is the same.",
    "within tolerance": "It differs by no more than the tolerances that were declared before training.",
    "statistically equivalent": "Over the registered seeds, every metric is equivalent within its margin.",
}


@dataclass(frozen=True)
class _Finding:
    verdict: Literal["PASS", "FAIL", "ERROR"]
    reason: str
    match: Match | None = None
    comparison: tuple[Compared, ...] = ()
    runtime: Runtime | None = None
    error: Erasable | None = None


@dataclass(frozen=True)
class _Training:
    """One side of a comparison. The last two cost time, and identical files need neither."""

    files: Mapping[str, str]
    metrics: matching.Metrics
    folder: Callable[[], Path]
    samples: Callable[[], Sequence[matching.Metrics]]

    @classmethod
    def on(cls, workspace: TrainingWorkspace) -> Self:
        trained = workspace.train()
        return cls(trained.files, trained.metrics, lambda: trained.folder, cache(workspace.samples))


def replay(
    ledger: Ledger,
    runner: Runner,
    candidate: Candidate,
    actor: Actor,
    *,
    limits: Compute | None = None,
    again: bool = False,
) -> Verdict:
    """The verdict that counts. A model that has a PASS or a FAIL is replayed only if asked `again`."""
    ledger.keys.require_signer("verifier")
    history, policy, bundle = ledger.log(candidate.pipeline), ledger.shared_log.policy, None
    try:
        bundle = bundles.open_bundle(ledger, candidate.model)
        earlier = history.verdict_on(bundle.id, bundle.declared_key)
        if earlier and not again and _still_stands(earlier, bundle, policy):
            log.info("Model %s has been replayed before: %s.", short(bundle.id), earlier.verdict)
            return earlier
        finding = _retrain(
            ledger.store, runner, bundle, limits or bundle.provenance.compute.declared(), policy
        )
    except (TransientError, NewerFormatError):  # Neither says anything about the model.
        raise
    except ReproError as error:
        finding = _Finding(
            "ERROR", "The replay could not be completed.", error=Erasable.of(str(error))
        )

    verdict = Verdict(
        model=candidate.model,
        manifest=bundle.manifest if bundle else None,
        training_key=bundle.provenance.training_key if bundle else None,
        declared_key=bundle.declared_key if bundle else None,
        **vars(finding) | actor.says(finding.reason),
        policy=policy,
        self_verified=ledger.keys.can_sign_as("builder"),
    )
    ledger.append(candidate.pipeline, verdict)
    earlier = ledger.log(candidate.pipeline).verdict_on(verdict.model, verdict.attached_to)
    if earlier and earlier.verdict == "FAIL" and verdict.verdict != "FAIL":
        log.info(
            "This replay gave %s, but a FAIL stays: it is about the same inputs.", verdict.verdict
        )
        return earlier
    return verdict.explained(ledger.store)


def _still_stands(verdict: Verdict, bundle: Bundle, policy: Policy) -> bool:
    if verdict.verdict != "PASS" or verdict.manifest != bundle.manifest:
        return verdict.verdict == "FAIL"
    return not any(
        objections(
            policy,
            bundle.provenance,
            verdict.match,
            verdict.runtime,
            self_verified=verdict.self_verified,
        )
    )


def _retrain(
    store: Store, runner: Runner, bundle: Bundle, limits: Compute, policy: Policy
) -> _Finding:
    provenance, spec = bundle.provenance, bundle.provenance.spec
    if problems := verify.damage(store, bundle):
        raise IntegrityError(listed(problems, 3))
    with open_workspace(
        store, runner, "verifier", spec, provenance.folds_record, limits
    ) as workspace:
        log.info("Replaying model %s from the store.", short(bundle.id))
        shipped = _Training(
            bundle.weights,
            provenance.metrics,
            folder=lambda: bundle.copy_weights(store, workspace.folder / "shipped"),
            samples=lambda: provenance.samples,
        )
        retrained = _Training.on(workspace)
        match, files, behaviour = _compare(workspace, shipped, retrained)
        table, runtime = (*files[:_MOST_FILES_SHOWN], *behaviour), workspace.runtime
        # A FAIL stays for ever, so it is given only where nothing but the trainer can be the cause.
        machine, repeats = runtime_differences(provenance.runtime, runtime, gpu=spec.gpu), None
        if machine and not match:
            log.info(
                "It differs, and so does this machine. Training once more, to tell which is the cause."
            )
            repeats, _, _ = _compare(workspace, retrained, _Training.on(workspace))

    if match:
        objected = " ".join(
            objections(
                policy, provenance, match, runtime, self_verified=runner.keys.can_sign_as("builder")
            )
        )
        return _Finding(
            "ERROR" if objected else "PASS", objected or _MEANINGS[match], match, table, runtime
        )
    differing = (
        f"{row.what} ({row.recorded}, now {row.replayed})"
        for row in (*behaviour, *files)
        if not row.same
    )
    found = f"The replay differs in {listed(differing, 5)}."
    if repeats:
        cause = f"So does this machine from the builder's, in {listed(machine)}. Replay it on one that is alike."
        return _Finding("ERROR", f"{found} {cause}", None, table, runtime)
    cause = "Look for randomness that does not come from the run's seed, or for use of the clock"
    if all(row.same for row in behaviour):
        cause = "A Command has no predict, so its files must be identical"
    context = (
        f"So do two trainings here, apart from {listed(machine)}"
        if machine
        else "Packages and hardware are the same"
    )
    advice = f"{context}. {cause}; `repro replay {short(bundle.id)} --diagnose` tells more."
    return _Finding("FAIL", f"{found} {advice}", None, table, runtime)


def _compare(
    workspace: TrainingWorkspace, then: _Training, now: _Training
) -> tuple[Match | None, list[Compared], list[Compared]]:
    """The closest match that holds, and the rows that show it: of the files, and of behaviour."""
    spec, recorded = workspace.spec, then.metrics
    files = list(matching.files(then.files, now.files))
    behaviour = list(matching.metrics(recorded, now.metrics, {}))
    if then.files == now.files and _agree(behaviour):
        return "identical", files, behaviour
    if spec.module is None:
        return None, files, behaviour

    # The shipped files are scored here, so that honest metrics cannot vouch for other weights.
    log.info("It is not identical, so both models predict every row.")
    shipped = workspace.score(then.folder(), workspace.folds(), spec.fits[-1].scored)
    retrained = workspace.score(now.folder(), workspace.folds(), ())

    def of_shipped(tolerances: matching.Metrics) -> list[Compared]:
        return list(
            matching.metrics(
                shipped_metrics(recorded), shipped.metrics, tolerances, " of the shipped files"
            )
        )

    behaviour = [
        *matching.predictions(shipped.predictions, retrained.predictions),
        *behaviour,
        *of_shipped({}),
    ]
    match: Match = "equivalent"
    if not _agree(behaviour) and (allowed := spec.tolerance):
        match, behaviour = (
            "within tolerance",
            [*matching.metrics(recorded, now.metrics, allowed.metrics)],
        )
        behaviour += of_shipped(allowed.metrics)
        if allowed.predictions is not None:
            both = shipped.predictions, retrained.predictions
            behaviour[:0] = matching.predictions(*both, allowed.predictions, allowed.differing_rows)
    if not _agree(behaviour) and spec.stochastic:
        match, behaviour = "statistically equivalent", of_shipped({})
        behaviour[:0] = matching.samples(
            then.samples(), now.samples(), recorded, spec.stochastic.margins
        )
    return match if _agree(behaviour) else None, files, behaviour


def _agree(rows: list[Compared]) -> bool:
    return all(row.same for row in rows)
