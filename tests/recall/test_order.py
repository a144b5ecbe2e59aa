"""In which order a recall retrains. Each pipeline here has one model, of the same name."""

from repro_pipelines.recall.findings import Affected, Finding
from repro_pipelines.recall.order import retraining_order
from repro_pipelines.store.index import Child

CHAIN = {"base": ["kid"], "kid": ["grand"], "grand": [], "alone": []}


def order(children, blocked=(), rolled_back=()):
    models = [Affected(name, name, name not in rolled_back, Finding(True, "")) for name in children]
    by_model = {parent: [Child(name, name) for name in names] for parent, names in children.items()}
    return retraining_order(models, by_model, blocked)


def test_a_pipeline_retrains_after_those_that_it_starts_from():
    assert order(CHAIN) == ["alone", "base", "kid", "grand"]


def test_a_pipeline_waits_for_a_blocked_ancestor_with_a_recalled_model_in_production():
    assert order(CHAIN, blocked={"base"}) == ["alone"]
    assert order(CHAIN, blocked={"kid"}) == ["alone", "base"]
    assert order(CHAIN, blocked={"base"}, rolled_back={"base"}) == ["alone", "kid", "grand"]


def test_a_pipeline_that_starts_from_itself_still_comes_before_its_children():
    assert order({"b": ["b", "a"], "a": []}) == ["b", "a"]


def test_pipelines_that_have_started_from_each_other_both_retrain():
    assert order({"a": ["b"], "b": ["a"]}) == ["a", "b"]
