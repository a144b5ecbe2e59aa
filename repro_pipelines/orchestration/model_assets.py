"""The assets that hold models: NAME/model, NAME/replay and NAME/production."""

import getpass
from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.data import folds
from repro_pipelines.errors import CheckError, NotFoundError
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.data_assets import folds_version
from repro_pipelines.orchestration.resources import KEYS, RUNNER, STORE, open_keys, open_runner, open_store
from repro_pipelines.orchestration.steps import RECORD, Step, consumed, key_of, reported
from repro_pipelines.pipeline import Compute, Pipeline
from repro_pipelines.registry import candidates, models
from repro_pipelines.stages import gate, replay, train
from repro_pipelines.store.records.base import digest_of, short
from repro_pipelines.store.records.trust import Candidate


class ModelConfig(dg.Config):
    params: dict[str, Any] = Field({}, description="Override parameters. The run is an experiment.")


class ReplayConfig(dg.Config):
    model: str | None = Field(None, description="Replay this model, even if it has a verdict.")


class ProductionConfig(dg.Config):
    model: str | None = Field(None, description="Put this model through the gate.")


def model_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    @dg.asset(
        key=key_of(pipeline.name, "model"),
        deps=[key_of(pipeline.name, "folds")],
        group_name=pipeline.name,
        description="A bundle trained from a clean commit, with the builder's signed manifest.",
        kinds={"python"},
        code_version=digest_of(repr(pipeline.trainer), dict(pipeline.params), pipeline.seed)[:12],
        required_resource_keys={STORE, KEYS, RUNNER},
    )
    def model(context: dg.AssetExecutionContext, config: ModelConfig) -> dg.MaterializeResult[None]:
        with reported(context):
            store, keys, step = open_store(context), open_keys(context), Step(context, pipeline.name, "model")
            folds_id = step.upstream(lambda: folds.newest(store, pipeline))
            made = train.train(store, keys, open_runner(context), pipeline, folds_id, step.run, config.params)
            return dg.MaterializeResult(
                metadata={
                    **metadata.of_model(store, made.bundle),
                    "reused": made.reused,
                    "experiment": made.candidate.experiment,
                    RECORD: made.candidate.name,
                },
                data_version=dg.DataVersion(made.bundle.id),
                tags=consumed(key_of(pipeline.name, "folds"), folds_version(store, folds_id)),
            )

    return model


def replay_asset(name: str, limits: Compute | None) -> dg.AssetsDefinition:
    """Needs no declaration, so that a model still replays after its pipeline is gone."""
    key = key_of(name, "replay")

    @dg.asset(
        key=key,
        deps=[key_of(name, "model")],
        group_name=name,
        description="The verifier trains again from the store alone, compares, and signs a verdict.",
        kinds={"python"},
        code_version="1",
        check_specs=[dg.AssetCheckSpec("reproduced", asset=key, blocking=True, description="The verdict is PASS.")],
        required_resource_keys={STORE, KEYS, RUNNER},
    )
    def replayed(context: dg.AssetExecutionContext, config: ReplayConfig) -> Iterator[dg.MaterializeResult[None]]:
        with reported(context):
            candidate = _candidate(Step(context, name, "replay"), config.model)
            verdict = replay.replay(
                open_store(context),
                open_keys(context),
                open_runner(context),
                candidate,
                context.run.run_id,
                limits=limits,
                again=config.model is not None,
            )
            shown = metadata.of_verdict(verdict)
            yield dg.MaterializeResult(
                metadata={**shown, "experiment": candidate.experiment, RECORD: candidate.name},
                data_version=dg.DataVersion(_replay_version(candidate, verdict.verdict)),
                tags=consumed(key_of(name, "model"), candidate.model),
                check_results=[dg.AssetCheckResult(passed=verdict.verdict == "PASS", metadata=shown)],
            )
            if verdict.verdict != "PASS":
                raise CheckError(f"The verdict on {short(candidate.model)} is {verdict.verdict}. {verdict.reason}")

    return replayed


def _replay_version(candidate: Candidate, verdict: str) -> str:
    return f"{verdict}-{candidate.model}"


def production_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    key = key_of(pipeline.name, "production")

    @dg.asset(
        key=key,
        deps=[key_of(pipeline.name, "replay")],
        group_name=pipeline.name,
        description="The model in production: the newest one that replayed and met the gate.",
        kinds={"sigstore"},
        code_version=digest_of(repr(pipeline.gate))[:12],
        check_specs=[dg.AssetCheckSpec("gate", asset=key, description="The last candidate was not refused.")],
        required_resource_keys={STORE, KEYS},
        output_required=False,
    )
    def production(
        context: dg.AssetExecutionContext, config: ProductionConfig
    ) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        with reported(context):
            store, candidate = (
                open_store(context),
                _candidate(Step(context, pipeline.name, "production"), config.model),
            )
            by = context.run.tags.get("dagster/sensor_name") or getpass.getuser()
            decision = gate.decide(
                store, open_keys(context), candidate, pipeline.gate, run_id=context.run.run_id, by=by
            )
            context.log.info(f"Model {short(candidate.model)}: {decision.outcome}. {decision.reason}")
            if decision.bundle:
                yield dg.MaterializeResult(
                    metadata=metadata.of_model(store, decision.bundle),
                    data_version=dg.DataVersion(candidate.model),
                    tags=consumed(key_of(pipeline.name, "replay"), _replay_version(candidate, "PASS")),
                )
            yield dg.AssetCheckResult(
                passed=decision.outcome != "refused",
                metadata={"model": candidate.model, "outcome": decision.outcome, "reason": decision.reason},
            )

    return production


def _candidate(step: Step, pinned: str | None) -> Candidate:
    store, keys, name = open_store(step.context), open_keys(step.context), step.pipeline

    def newest() -> str | None:
        found = candidates.newest(store, keys, name)
        return found.name if found else None

    if pinned is None:
        return candidates.load(store, keys, name, step.upstream(newest))
    model = models.resolve(store, keys, pinned)
    regular = candidates.newest(store, keys, name, model=model)
    if candidate := regular or next(candidates.newest_first(store, keys, name, model=model), None):
        return candidate
    raise NotFoundError(f"Model {short(model)} is not one of {name}'s.")
