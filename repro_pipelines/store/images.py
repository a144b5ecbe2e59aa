"""Which signed image holds each code and environment of a pipeline."""

from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import canonical, digest_of
from repro_pipelines.store.records.model import Environment, Image
from repro_pipelines.store.records.references import Reference, blob


def _path(pipeline: str, code: str, environment: Environment) -> str:
    return layout.image(pipeline, digest_of(code, environment.as_json()))


def find(store: Store, pipeline: str, code: str, environment: Environment) -> Image | None:
    """Return the image of this code and environment, if one has been built."""
    path = _path(pipeline, code, environment)
    content = store.get_if_present(path)
    return None if content is None else Image.parse(content, path)


def claim(store: Store, pipeline: str, code: str, environment: Environment, image: Image) -> Image:
    """Record an image, and return the one that counts, which is another if that was first."""
    store.create(_path(pipeline, code, environment), canonical(image.as_json()))
    return find(store, pipeline, code, environment) or image


def evidence(store: Store, pipeline: str) -> list[Reference]:
    """Return the blob of evidence behind each of a pipeline's images."""
    paths = store.sizes(layout.images(pipeline))
    return [blob(Image.parse(store.get(path), path).evidence) for path in paths]
