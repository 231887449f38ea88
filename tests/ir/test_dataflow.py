import random

import pytest

from mapper.ir.dataflow import Dataflow


def _dataflow(reads):
    """Each node makes the value of its own name."""
    return Dataflow(list(reads), reads.get, lambda name: [name])


def test_the_order_always_takes_the_first_node_that_is_ready():
    for seed in range(50):
        rng = random.Random(seed)
        reads = {str(n): [str(each) for each in rng.sample(range(n), min(n, 2))] for n in rng.sample(range(12), 12)}
        wanted = []
        while len(wanted) < len(reads):
            wanted.append(next(name for name in reads if name not in wanted and set(reads[name]) <= set(wanted)))
        assert _dataflow(reads).in_order(ValueError) == wanted


def test_a_cycle_names_the_first_node_that_it_holds_up():
    with pytest.raises(ValueError, match="^behind$"):
        _dataflow({"free": [], "behind": ["a"], "a": ["b", "free"], "b": ["a"]}).in_order(ValueError)


def test_components_and_needed_nodes_keep_their_order():
    dataflow = _dataflow({"z": ["input"], "y": ["input"], "x": ["z"], "w": ["y"], "v": ["x", "z"]})
    assert dataflow.components() == [["z", "x", "v"], ["y", "w"]]
    assert dataflow.needed_for(["w", "x", "input"]) == ["z", "y", "x", "w"]
    assert dataflow.needed_for(["input"]) == []
