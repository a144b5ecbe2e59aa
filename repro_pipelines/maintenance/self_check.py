"""The part of an audit that trains: do production's models still replay, and is the verifier sound?

Nothing is signed or stored. A FAIL stays for ever, and a model that has passed may well stop
replaying through a fault of this machine.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from repro_pipelines.errors import ReproError
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.maintenance.audit import Audit
from repro_pipelines.maintenance.canaries import Canary, run_canaries
from repro_pipelines.pipeline import Compute
from repro_pipelines.registry import bundles
from repro_pipelines.replay import verifier
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Verdict
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.trust.ledger import Ledger


def with_self_check(
    audit: Audit,
    ledger: Ledger,
    runner: Runner,
    actor: Actor,
    pipelines: Mapping[str, Compute | None],
    *,
    replay: bool,
) -> Audit:
    """Return an audit with the canaries' verdicts added, and with `replay`, production's too.

    Args:
        audit: What reading back the store found.
        ledger: The store and its logs.
        runner: Runs the trainers.
        actor: Who is auditing.
        pipelines: The limits on time and memory of each pipeline, or None for its model's own.
        replay: Whether these pipelines' production models are trained again.
    """
    problems: list[str] = []

    @contextmanager
    def going_on(what_failed: str) -> Iterator[None]:
        try:
            yield
        except ReproError as error:
            problems.append(f"{what_failed}. {error}")

    production = {}
    for name in pipelines:
        with going_on(f"The production model of {name} cannot be opened"):
            if model := ledger.log(name).production_model:
                production[name] = bundles.open_bundle(ledger, model)

    canaries: list[Canary] = []
    with going_on("The canaries could not be run"):
        specs = [bundle.provenance.spec for bundle in production.values()]
        canaries = run_canaries(ledger, runner, specs)
    problems += [_unsound(canary) for canary in canaries if canary.verdict != canary.expected]

    replays = {}
    for name, bundle in production.items() if replay else ():
        with going_on(f"The production model of {name} could not be replayed"):
            verdict = verifier.unsigned_verdict(ledger, runner, bundle.id, actor, pipelines[name])
            replays[name] = verdict.explained(ledger.store)
    problems += [
        _no_longer_replays(name, verdict)
        for name, verdict in replays.items()
        if verdict.verdict != "PASS"
    ]
    return replace(audit, problems=problems + audit.problems, replays=replays, canaries=canaries)


def _unsound(canary: Canary) -> str:
    return (
        f"The verifier cannot be trusted on this machine. A canary ({canary.name}) must get "
        f"{canary.expected}, and got {canary.verdict}: {canary.reason}"
    )


def _no_longer_replays(pipeline: str, verdict: Verdict) -> str:
    return (
        f"Model {short(verdict.model)}, in production for {pipeline}, no longer replays. "
        f"No verdict was signed. {verdict.reason}"
    )
