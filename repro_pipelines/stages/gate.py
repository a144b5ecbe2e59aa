"""The gate: promote a candidate if the signatures and the thresholds allow. It runs no user code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from repro_pipelines.errors import CheckError, listed
from repro_pipelines.pipeline import Gate
from repro_pipelines.registry import bundles, candidates, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.log import Log
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import now, short
from repro_pipelines.store.records.trust import Candidate, Promotion, Verdict

EXPERIMENT = "It is an experiment, made with overridden parameters or a pinned snapshot, and is never promoted."


@dataclass(frozen=True)
class Decision:
    outcome: Literal["promoted", "unchanged", "superseded", "refused"]
    reason: str
    bundle: Bundle | None = None
    """The candidate's model, if it is now in production."""


def decide(store: Store, keys: Keys, candidate: Candidate, gate: Gate, *, run_id: str, by: str) -> Decision:
    """Idempotent, and safe beside other gates: whoever loses the race for the log decides again."""
    try:
        bundle = bundles.open_bundle(store, keys, candidate.model)
        if problems := verify.damage(store, bundle):
            raise CheckError(listed(problems, 3))
        while True:
            log = Log.read(store, keys, candidate.pipeline)
            if newer := _newer_in_production(log, candidate):
                return Decision("superseded", f"Model {short(newer)}, from a later run, is in production.")
            verdict = _admit(log, candidate, bundle, gate)
            if log.production and log.production.model == bundle.id:
                return Decision("unchanged", "It is in production already.", bundle)
            promotion = Promotion(
                model=bundle.id,
                manifest=bundle.manifest,
                candidate=candidate.name,
                gate=gate,
                by=by,
                reason=f"Its replay was {verdict.match}, and it meets the gate.",
                run=run_id,
                at=now(),
            )
            if log.append(promotion):
                return Decision("promoted", promotion.reason, bundle)
    except CheckError as error:
        return Decision("refused", str(error))


def _newer_in_production(log: Log, candidate: Candidate) -> str | None:
    """The production model, if a run that began after this candidate's arrived at it."""
    current = log.production
    if current is None or current.model == candidate.model or candidate.experiment:
        return None
    newest = candidates.newest(log.store, log.keys, log.pipeline, model=current.model)
    return current.model if max(current.candidate, newest.name if newest else "") > candidate.name else None


def _admit(log: Log, candidate: Candidate, bundle: Bundle, gate: Gate) -> Verdict:
    # 1. The builder offered this model for production.
    if candidate.experiment:
        raise CheckError(EXPERIMENT)

    # 2. The verifier has judged exactly this model and manifest.
    verdict = log.verdict_on(bundle.id, bundle.provenance.training_key)
    if verdict is None:
        other = f" The newest is about another model, {short(log.verdicts[-1].model)}." if log.verdicts else ""
        raise CheckError(f"There is no verdict on model {short(bundle.id)}.{other} Replay it.")
    if verdict.verdict != "PASS":
        raise CheckError(f"Its verdict is {verdict.verdict}: {verdict.reason}")
    if verdict.manifest != bundle.manifest:
        raise CheckError("Its verdict is about another manifest than the one in the store. Replay it.")

    # 3. The verdict is a second opinion.
    if log.keys.public("builder") == log.keys.public("verifier"):
        raise CheckError("Its verdict is signed with the builder's key. Give the verifier a key of its own.")

    # 4. The replay had nothing but the recorded inputs.
    if (verdict.runtime is None or verdict.runtime.confinement == "none") and not verdict.allow_unconfined:
        raise CheckError(
            "Its replay ran unconfined, so it may have read anything. Replay on Linux 5.13 or later with "
            "Landlock, or accept that by setting REPRO_ALLOW_UNCONFINED=1 for the verifier."
        )

    # 5. The model is good enough.
    if missed := list(_missed(gate, bundle.provenance.metrics)):
        raise CheckError(f"It misses the gate: {'; '.join(missed)}.")
    return verdict


def _missed(gate: Gate, metrics: Mapping[str, float]) -> Iterator[str]:
    for words, bounds, sign in (("at least", gate.at_least, 1), ("at most", gate.at_most, -1)):
        for name, bound in bounds.items():
            if name not in metrics:
                yield f"metric {name} is missing (the model has {listed(metrics)})"
            elif sign * metrics[name] < sign * bound:
                yield f"{name} is {metrics[name]:.10g}, and must be {words} {bound:g}"
