import random

from tuppence.workflow.graph import Graph


def test_ancestors_match_a_plain_search():
    chance = random.Random(6)
    for _ in range(100):
        parents, above = {}, {}
        for n in range(15):
            parents[str(n)] = chance.sample(list(parents), min(n, chance.randint(0, 3)))
            above[str(n)] = {far for near in parents[str(n)] for far in (near, *above[near])}
        graph = Graph(dict(chance.sample(list(parents.items()), 15)))
        for id, node in graph.index.items():
            assert {other for other, n in graph.index.items() if graph.is_ancestor(n, node)} == above[id]


def test_each_cycle_is_found_without_the_steps_that_follow_it():
    graph = Graph({"after": ["a"], "a": ["root", "b"], "b": ["a"], "root": [], "self": ["self"]})
    assert list(graph.cycles()) == [["a", "b", "a"], ["self", "self"]]
