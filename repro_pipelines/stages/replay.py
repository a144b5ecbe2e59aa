"""The verifier: train again from the store alone, compare, and sign a verdict."""

import logging
from dataclasses import dataclass
from typing import Literal

from repro_pipelines.errors import IntegrityError, ReproError, SetupError, listed
from repro_pipelines.execution.hardware import this_platform
from repro_pipelines.execution.runner import LocalRunner
from repro_pipelines.execution.workbench import Workbench, workbench
from repro_pipelines.pipeline import Compute
from repro_pipelines.registry import bundles, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.stages import comparison
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.log import Log, record
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records import fits
from repro_pipelines.store.records.base import short
from repro_pipelines.store.records.model import Runtime
from repro_pipelines.store.records.trust import Actor, Candidate, Compared, Verdict

log = logging.getLogger(__name__)

_MOST_FILES_SHOWN = 20


@dataclass(frozen=True)
class _Finding:
    verdict: Literal["PASS", "FAIL", "ERROR"]
    reason: str
    match: Literal["identical", "equivalent"] | None = None
    comparison: tuple[Compared, ...] = ()
    runtime: Runtime | None = None


def replay(
    store: Store,
    keys: Keys,
    runner: LocalRunner,
    candidate: Candidate,
    actor: Actor,
    *,
    limits: Compute | None = None,
    again: bool = False,
) -> Verdict:
    """The verdict that counts. A model that has a PASS or a FAIL is replayed only if asked `again`."""
    keys.private("verifier")  # A key that cannot sign should not cost a training first.
    history, bundle = Log.read(store, keys, candidate.pipeline), None
    try:
        bundle = bundles.open_bundle(store, keys, candidate.model)
        earlier = history.verdict_on(bundle.id, bundle.provenance.training_key)
        if earlier and not again and _still_stands(earlier, bundle, runner):
            log.info("Model %s has been replayed before: %s.", short(bundle.id), earlier.verdict)
            return earlier
        finding = _retrain(store, runner, bundle, limits or bundle.provenance.compute)
    except ReproError as error:
        finding = _Finding("ERROR", str(error))

    verdict = Verdict(
        model=candidate.model,
        manifest=bundle.manifest if bundle else None,
        training_key=bundle.provenance.training_key if bundle else None,
        **vars(finding) | actor.says(finding.reason),
        allow_unconfined=runner.allow_unconfined,
        self_verified=keys.holds("builder"),
    )
    earlier = record(store, keys, candidate.pipeline, verdict).verdict_on(verdict.model, verdict.training_key)
    if earlier and earlier.verdict == "FAIL" and verdict.verdict != "FAIL":
        log.info("This replay gave %s, but a FAIL stays: it is about the same inputs.", verdict.verdict)
        return earlier
    return verdict


def _still_stands(verdict: Verdict, bundle: Bundle, runner: LocalRunner) -> bool:
    confined = verdict.runtime is not None and verdict.runtime.confinement != "none"
    same_terms = confined or (verdict.allow_unconfined and runner.allow_unconfined)
    return verdict.verdict == "FAIL" or (
        verdict.verdict == "PASS" and verdict.manifest == bundle.manifest and same_terms
    )


def _retrain(store: Store, runner: LocalRunner, bundle: Bundle, limits: Compute) -> _Finding:
    provenance = bundle.provenance
    if problems := verify.damage(store, bundle):
        raise IntegrityError(listed(problems, 3))
    if (trained_on := provenance.spec.environment.platform) != this_platform():
        raise SetupError(f"The model was trained on {trained_on}, and this is {this_platform()}. Replay it there.")
    with workbench(store, runner, "verifier", provenance.spec, provenance.folds_record, limits) as bench:
        log.info("Replaying model %s from the store.", short(bundle.id))
        return _compare(bench, bundle)


def _compare(bench: Workbench, bundle: Bundle) -> _Finding:
    recorded, fitted, scorable = bundle.provenance.metrics, bench.train(), bench.spec.module is not None
    files = list(comparison.files(bundle.weights, fitted.files))
    identical, behaviour = bundle.weights == fitted.files, list(comparison.metrics(recorded, fitted.metrics))
    if scorable and not identical:
        log.info("The files differ, so both models predict every row.")
        bundle.copy_weights(bench.store, bench.folder / "shipped")
        every_fold = {fold: fold for fold in bundle.provenance.folds.counts}
        shipped = bench.score(bench.folder / "shipped", every_fold, bench.spec.fits[-1].scored)
        retrained = bench.score(fitted.folder, every_fold, ())
        behaviour[:0] = comparison.predictions(shipped.predictions, retrained.predictions)
        behaviour += comparison.metrics(fits.of_shipped(recorded), shipped.metrics, " of the shipped files")

    table = (*files[:_MOST_FILES_SHOWN], *behaviour)
    behaves_the_same = all(row.same for row in behaviour)
    if behaves_the_same and identical:
        return _Finding("PASS", "The weights are identical, and so are the metrics.", "identical", table, bench.runtime)
    if behaves_the_same and scorable:
        reason = "The files differ, but every prediction and metric is the same."
        return _Finding("PASS", reason, "equivalent", table, bench.runtime)

    differing = (f"{row.what} ({row.recorded}, now {row.replayed})" for row in (*behaviour, *files) if not row.same)
    cause = (
        "A Command has no predict, so its files must be identical."
        if behaves_the_same
        else "Look for randomness that does not come from the run's seed, or for use of the clock."
    )
    return _Finding("FAIL", f"The replay differs in {listed(differing, 5)}. {cause}", None, table, bench.runtime)
