"""Many pipelines, many models, and the equivalence test's pass rates: python benchmarks/scale.py"""

import os
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np
from timing import process, row, seconds, table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from projects import Project

from repro_pipelines.cli.scaffold import create_project
from repro_pipelines.registry import bundles, candidates
from repro_pipelines.stages import matching
from repro_pipelines.store import index
from repro_pipelines.store.log import Log
from repro_pipelines.store.records.base import digest_of, now
from repro_pipelines.store.records.model import Run
from repro_pipelines.store.sequences import History

BIN = Path(sys.executable).parent


def toy(folder):
    project = Project(create_project(folder))
    project.write_source(project.some_rows())
    project.declare()
    return project


def loading(folder):
    project = toy(folder / "loading")
    validate = process(BIN / "dagster", "definitions", "validate", "-m", "assets.definitions", cwd=project.root)
    one = seconds(validate, 5)
    declaration = (project.root / "assets/toy/pipeline.py").read_text()
    for number in range(199):
        project.write(f"assets/p{number}/pipeline.py", declaration.replace("'toy'", f"'p{number}'"))
    project.commit()
    many = seconds(validate, 5)
    table("Loading: `dagster definitions validate`", "1 pipeline (s)", "200 pipelines (s)", "ratio", "target")
    row(one, many, f"{many / one:.2f}x", "2x")


def add_models(project, numbers):
    """All that trainings on new source versions leave, signed. The first one's rows and weights stand in for theirs."""
    store, keys, history = project.store, project.keys, project.log()
    verdict, promotion = history.entries[:2]
    first = bundles.open_bundle(store, keys, verdict.model)
    made, candidate = first.provenance, candidates.newest(store, keys, "toy")
    weights = store.location / bundles.folder_of(first.id) / "model"
    for number in numbers:
        seen = made.snapshot.sources[0].model_copy(update={"version": str(number), "changed_in": str(number)})
        taken = made.snapshot.model_copy(update={"sources": (seen,), "fingerprint": digest_of(number)})
        folds = made.folds.model_copy(update={"snapshot": taken.save(store)})
        index.note_sightings(store, taken, folds.snapshot)
        History.of_snapshots(store, "toy").commit(folds.snapshot)
        History.of_folds(store, "toy", 1).commit(folds_id := folds.save(store))
        spec = made.spec.model_copy(update={"snapshot": taken.identity, "snapshot_fingerprint": taken.fingerprint})
        run = Run(id=str(uuid.uuid4()), began=now())
        draft = bundles.Draft(spec, made.metrics, weights, first.weights)
        own = {"model": bundles.id_of(draft.files), "training_key": spec.key}
        told = {"spec": spec, "snapshot": taken, "folds": folds, "folds_record": folds_id, "run": run, "started": now()}
        bundle = bundles.publish(store, keys, draft, made.model_copy(update=own | told))
        candidates.save(store, keys, candidate.model_copy(update={"model": bundle.id, "run": run}))
        for entry in (verdict, promotion):
            Log.read(store, keys, "toy").append(entry.model_copy(update={"manifest": bundle.manifest, **own}))


def many_models(folder):
    project = toy(folder / "many")
    project.repro("run", "toy")


def idle_ticks(project):
    import dagster as dg

    with project.dagster() as (definitions, instance):
        repository, cursors = definitions.get_repository_def(), {}

        def tick():
            for sensor in repository.sensor_defs:
                given = {"instance": instance, "repository_def": repository, "resources": definitions.resources}
                with dg.build_sensor_context(cursor=cursors.get(sensor.name), **given) as context:
                    cursors[sensor.name] = sensor.evaluate_tick(context).cursor

        return seconds(tick, 31)


def equivalence():
    random = np.random.default_rng(0)
    table(
        "Share of 1,000 simulated replays that pass",
        "seeds",
        "spread / margin",
        "honest",
        "off by the margin",
        "off by twice",
    )
    for seeds, spread in ((5, 0.25), (5, 0.5), (10, 0.25), (10, 0.5), (10, 1), (30, 1)):

        def passes(offset, seeds=seeds, spread=spread):
            recorded, replayed = ([{"val_m": x} for x in random.normal(mean, spread, seeds)] for mean in (offset, 0))
            shipped = {"val_m": random.normal(offset, spread)}
            return all(found.same for found in matching.samples(recorded, replayed, shipped, {"m": 1}))

        row(seeds, spread, *(f"{np.mean([passes(offset) for _ in range(1000)]):.1%}" for offset in (0, 1, 2)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REPRO_KEYS"] = f"{scratch}/keys"
        loading(Path(scratch))
        many_models(Path(scratch))
        equivalence()
