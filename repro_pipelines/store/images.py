"""Which signed image holds each code and environment of a pipeline."""

from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Reference, blob, canonical, digest_of
from repro_pipelines.store.records.model import Environment, Image


def _path(pipeline: str, code: str, environment: Environment) -> str:
    return f"pipelines/{pipeline}/images/{digest_of(code, environment.as_json())}.json"


def find(store: Store, pipeline: str, code: str, environment: Environment) -> Image | None:
    path = _path(pipeline, code, environment)
    return Image.parse(store.get(path), path) if store.exists(path) else None


def claim(store: Store, pipeline: str, code: str, environment: Environment, image: Image) -> Image:
    """Returns the image that counts, which is another if that was first."""
    store.create(_path(pipeline, code, environment), canonical(image.as_json()))
    return find(store, pipeline, code, environment) or image


def evidence(store: Store, pipeline: str) -> list[Reference]:
    return [
        blob(Image.parse(store.get(path), path).evidence)
        for path in store.sizes(f"pipelines/{pipeline}/images")
    ]
