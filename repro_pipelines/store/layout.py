"""Where everything lives in a store. No other module spells out a path of it.

docs/formats.md describes the same layout for other readers.
"""

import re

BLOBS = "blobs"
ERASABLE = "erasable"
MODELS = "models"
PIPELINES = "pipelines"
TABLES = "tables"
_RECORDS = "records"

RUNS = "runs"
"""The numbers that runs have taken, which are their order."""

SOURCE_READS_INDEX = "index/sightings"
UPSTREAMS_INDEX = "index/upstreams"
MODELS_INDEX = "index/models"
CHILDREN_INDEX = "index/children"
PLAIN_MODELS_INDEX = "index/plain-models"
RELAPSES_INDEX = "index/relapses"
SCORES_INDEX = "index/scores"

RUN_LEASES = "leases/runs"
COLLECTION_LEASES = "leases/collections"

TOP_FOLDERS = frozenset(
    {BLOBS, ERASABLE, MODELS, PIPELINES, RUNS, TABLES, _RECORDS, "index", "leases"}
)

SHARED_LOG = "_shared"
"""The log of incidents, policies and collections. No pipeline can have this name."""

MANIFEST_SUFFIX = ".sigstore.json"
WEIGHTS_PREFIX = "model/"
"""Where a bundle has the trainer's own files."""

_NAMED_BY_CONTENT = re.compile(
    r"(?:blobs|erasable|records/\w+|tables/.+/_(?:data|samples))/([0-9a-f]{64})(?:\.json|\.parquet)?"
)
_NAMED_OTHERWISE = re.compile(
    r"""
    models/[0-9a-f]{64}(/.+|\.sigstore\.json)
    | (tables|index|leases)/.+
    | runs/\d{8}\.json
    | pipelines/\w+/(log|snapshots|folds/\d+)/\d{8}\.json
    | pipelines/\w+/log/(head|checkpoint)\.json
    | pipelines/\w+/(candidates|trained|images)/[\w-]+\.json
    """,
    re.VERBOSE,
)
_DRAFT = re.compile(r"(.+)#\d+")


# Objects that are named by their content


def blob(digest: str) -> str:
    """Return the path of a file of code, a lock, an input or an image's evidence."""
    return f"{BLOBS}/{digest}"


def erasable(digest: str) -> str:
    """Return the path of a text that may hold a cell's value."""
    return f"{ERASABLE}/{digest}"


def records(kind: str) -> str:
    """Return the folder of one kind of record."""
    return f"{_RECORDS}/{kind}"


def record(kind: str, id: str) -> str:
    """Return the path of a record."""
    return f"{records(kind)}/{id}.json"


# Delta tables


def tables(pipeline: str) -> str:
    """Return the folder of all of a pipeline's tables."""
    return f"{TABLES}/{pipeline}"


def snapshots_table(pipeline: str) -> str:
    """Return the table whose versions are a pipeline's snapshots."""
    return f"{tables(pipeline)}/snapshots"


def folds_table(pipeline: str, lineage: int) -> str:
    """Return the table of each id's fold in one lineage."""
    return f"{tables(pipeline)}/folds-{lineage}"


def attribution_table(pipeline: str) -> str:
    """Return the table of rows that one model's query gave on another model's sources."""
    return f"{tables(pipeline)}/crossings"


def attribution_folds_table(pipeline: str) -> str:
    """Return the table of the folds of those rows."""
    return f"{tables(pipeline)}/crossing-folds"


def sample(pipeline: str, digest: str) -> str:
    """Return the path of a few of a model's training rows. It is with the tables, as they are."""
    return f"{snapshots_table(pipeline)}/_samples/{digest}.parquet"


def data_file_name(digest: str) -> str:
    """Return a data file's path within its table.

    VACUUM does not look in a folder whose name starts with an underscore.
    """
    return f"_data/{digest}.parquet"


def data_file(table: str, digest: str) -> str:
    """Return a data file's path in the store."""
    return f"{table}/{data_file_name(digest)}"


def is_data_file(path: str) -> bool:
    """Tell whether a path holds a table's rows, as opposed to its Delta log."""
    return path.startswith(f"{TABLES}/") and ("/_data/" in path or "/_samples/" in path)


def delta_log(table: str) -> str:
    """Return the folder of a table's Delta log."""
    return f"{table}/_delta_log"


# Models


def bundle(model: str) -> str:
    """Return the folder of a model's files."""
    return f"{MODELS}/{model}"


def bundle_file(model: str, name: str) -> str:
    """Return the path of one of a model's files."""
    return f"{bundle(model)}/{name}"


def manifest(model: str) -> str:
    """Return the path of the builder's signed statement about a model's files."""
    return f"{bundle(model)}{MANIFEST_SUFFIX}"


def model_of(path: str) -> str | None:
    """Return the model whose bundle a path is in."""
    match path.split("/", 2):
        case [top, model, _] if top == MODELS:
            return model
    return None


# What each pipeline has


def snapshot_history(pipeline: str) -> str:
    """Return the folder of the numbered pointers to a pipeline's snapshots."""
    return f"{PIPELINES}/{pipeline}/snapshots"


def lineages(pipeline: str) -> str:
    """Return the folder that has a folder for each lineage of a pipeline's folds."""
    return f"{PIPELINES}/{pipeline}/folds"


def folds_history(pipeline: str, lineage: int) -> str:
    """Return the folder of the numbered pointers to one lineage's folds."""
    return f"{lineages(pipeline)}/{lineage}"


def publications(pipeline: str) -> str:
    """Return the folder that says which model each training key has."""
    return f"{PIPELINES}/{pipeline}/trained"


def publication(pipeline: str, training_key: str) -> str:
    """Return the path of the claim on one training key."""
    return f"{publications(pipeline)}/{training_key}.json"


def candidates(pipeline: str) -> str:
    """Return the folder of a pipeline's candidates."""
    return f"{PIPELINES}/{pipeline}/candidates"


def candidate(pipeline: str, name: str) -> str:
    """Return the path of one candidate."""
    return f"{candidates(pipeline)}/{name}.json"


def images(pipeline: str) -> str:
    """Return the folder of a pipeline's image records."""
    return f"{PIPELINES}/{pipeline}/images"


def image(pipeline: str, contents: str) -> str:
    """Return the path of the record of the image whose code and environment have this digest."""
    return f"{images(pipeline)}/{contents}.json"


def log(name: str) -> str:
    """Return the folder of a pipeline's signed log, or of the shared one."""
    return f"{PIPELINES}/{name}/log"


def log_head(name: str) -> str:
    """Return the path of the signed statement of how long a log is."""
    return f"{log(name)}/head.json"


def log_checkpoint(name: str) -> str:
    """Return the path of the signed outline of a long log."""
    return f"{log(name)}/checkpoint.json"


def numbered(folder: str, number: int) -> str:
    """Return the path of an entry of a log, a history or a sequence."""
    return f"{folder}/{number:08d}.json"


def lease(folder: str, run: str, pipeline: str | None) -> str:
    """Return the path of a run's lease."""
    return f"{folder}/{run}-{pipeline}.json"


# Telling what a path is


def digest_in(path: str) -> str | None:
    """Return the digest that an object must have, if its path names one."""
    named = _NAMED_BY_CONTENT.fullmatch(path)
    return named[1] if named else None


def draft_target(path: str) -> str | None:
    """Return the path that an unfinished write on disk was meant for, if this is its draft."""
    draft = _DRAFT.fullmatch(path)
    return draft[1] if draft else None


def has_a_place(path: str) -> bool:
    """Tell whether a store can have an object at this path."""
    return bool(digest_in(path) or draft_target(path) or _NAMED_OTHERWISE.fullmatch(path))
