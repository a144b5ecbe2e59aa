"""Many pipelines, many models, and the equivalence test's pass rates.

python benchmarks/scale.py [SECTION ...]
"""

import os
import sys
import tempfile
import uuid
from pathlib import Path
from unittest.mock import patch

import numpy as np
from timing import BIN, in_turn, process, row, seconds, table

from repro_pipelines.store import layout

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from projects import Project

from repro_pipelines.registry import bundles, candidates, publishing
from repro_pipelines.replay import matching
from repro_pipelines.scaffold import create_project
from repro_pipelines.store import index
from repro_pipelines.store.records.base import digest_of, now
from repro_pipelines.store.records.model import Run
from repro_pipelines.store.sequences import History
from repro_pipelines.trust import chain


def toy(folder):
    project = Project(create_project(folder))
    project.write_source(project.some_rows())
    project.declare()
    return project


def loading(folder):
    one, many = toy(folder / "one"), toy(folder / "hundreds")
    declaration = (many.root / "assets/toy/pipeline.py").read_text()
    for number in range(199):
        many.write(f"assets/p{number}/pipeline.py", declaration.replace("'toy'", f"'p{number}'"))
    many.commit()
    validate = (BIN / "dagster", "definitions", "validate", "-m", "assets.definitions")
    short, long = in_turn(process(*validate, cwd=one.root), process(*validate, cwd=many.root), 7)
    table(
        "Loading: `dagster definitions validate`",
        "1 pipeline (s)",
        "200 pipelines (s)",
        "ratio",
        "target",
    )
    row(short, long, f"{long / short:.2f}x", "2x")


def add_models(project, numbers):
    """Sign and store all that trainings on new source versions leave.

    The first model's rows and weights stand in for theirs.
    """
    ledger = project.ledger
    store = ledger.store
    verdict, promotion = ledger.log("toy").entries[:2]
    first = bundles.open_bundle(ledger, verdict.model)
    original = first.provenance
    candidate = candidates.newest(ledger, "toy")
    weights = store.location / layout.bundle(first.id) / "model"
    histories = History.of_snapshots(store, "toy"), History.of_folds(store, "toy", 1)

    def changed(record, **fields):
        return record.model_copy(update=fields)

    for number in numbers:
        source = changed(original.snapshot.sources[0], version=str(number), changed_in=str(number))
        snapshot = changed(original.snapshot, sources=(source,), fingerprint=digest_of(number))
        folds = changed(original.folds, snapshot=snapshot.save(store))
        folds_id = folds.save(store)
        index.add_source_reads(store, snapshot, folds.snapshot)
        for history, id in zip(histories, (folds.snapshot, folds_id), strict=True):
            assert history.commit(id)
            history.taken[:] = [history.length + 1]

        spec = changed(
            original.spec, snapshot=snapshot.identity, snapshot_fingerprint=snapshot.fingerprint
        )
        run = Run(id=str(uuid.uuid4()), began=now())
        draft = publishing.Draft(spec, original.metrics, weights, first.weights)
        provenance = changed(
            original,
            model=bundles.id_of(draft.files),
            training_key=spec.key,
            spec=spec,
            snapshot=snapshot,
            folds=folds,
            folds_record=folds_id,
            run=run,
            started=now(),
        )
        bundle = publishing.publish(ledger, draft, provenance)
        run_number = candidate.number + 1 + number - numbers.start
        store.put(layout.numbered(layout.RUNS, run_number), b"")
        candidates.save(ledger, changed(candidate, model=bundle.id, run=run, number=run_number))
        judged = {"model": bundle.id, "manifest": bundle.manifest}
        keys = {"training_key": spec.key, "declared_key": spec.declared_key}
        # Listing the log for each entry, and every checkpoint but the last, would be quadratic.
        is_recent = numbers.stop - number <= chain.CHECKPOINT_EVERY // 2
        every = chain.CHECKPOINT_EVERY if is_recent else 10**9
        with patch.multiple(chain, numbers=lambda *_: [], CHECKPOINT_EVERY=every):
            ledger.append("toy", changed(verdict, **judged, **keys))
            ledger.append("toy", changed(promotion, **judged))


def many_models(folder):
    project = toy(folder / "many")
    project.repro("run", "toy")
    asked = (
        "show toy@production",
        "list",
        "list --json",
        "history toy",
        "impact points",
        "recall points",
        "audit",
        "gc",
        "run toy",
    )
    table(
        "One pipeline's growing history (s)",
        "models",
        *(f"`{line}`" for line in asked),
        "idle ticks",
    )
    for numbers in (range(1, 10), range(10, 1000), range(1000, 10_000)):
        add_models(project, numbers)
        times = [seconds(process(BIN / "repro", *line.split(), cwd=project.root)) for line in asked]
        row(f"{numbers.stop:,}", *times, idle_ticks(project))


def idle_ticks(project):
    import dagster as dg

    with project.dagster() as (definitions, instance):
        repository, cursors = definitions.get_repository_def(), {}

        def tick():
            for sensor in repository.sensor_defs:
                given = {
                    "instance": instance,
                    "repository_def": repository,
                    "resources": definitions.resources,
                }
                with dg.build_sensor_context(cursor=cursors.get(sensor.name), **given) as context:
                    cursors[sensor.name] = sensor.evaluate_tick(context).cursor

        return seconds(tick, 31)


def equivalence(_):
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
            recorded, replayed = (
                [{"val_m": x} for x in random.normal(mean, spread, seeds)] for mean in (offset, 0)
            )
            shipped = {"val_m": random.normal(offset, spread)}
            return all(
                found.same
                for found in matching.compare_samples(recorded, replayed, shipped, {"m": 1})
            )

        row(
            seeds,
            spread,
            *(f"{np.mean([passes(offset) for _ in range(1000)]):.1%}" for offset in (0, 1, 2)),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REPRO_KEYS"] = f"{scratch}/keys"
        for section in sys.argv[1:] or ("loading", "many_models", "equivalence"):
            globals()[section](Path(scratch))
