import math

import pytest

from od_edgetpu.graph.builder import Builder
from od_edgetpu.graph.model import Graph, Tensor
from od_edgetpu.verify.relevance import EVERYTHING, relevant_bounds


def mish(build, x, _):
    return [build.op("MUL", x, build.op("LOGISTIC", build.op("ADD", x, build.op("RELU", build.channel_affine(x, 1)))))]


@pytest.mark.parametrize(
    "follow, expected",
    [
        (mish, (-4, math.inf)),
        (lambda build, x, other: [build.op("LOGISTIC", build.reshape(build.concat([x, other], 3), [1, -1]))], (-4, 4)),
        (lambda build, x, other: [build.op("MUL", x, build.op("LOGISTIC", other))], EVERYTHING),
        (lambda build, x, other: [*mish(build, x, other), build.op("ADD", x, other)], EVERYTHING),
    ],
    ids=["mish", "scores", "gated by another", "also added"],
)
def test_values_are_irrelevant_only_if_every_reader_ignores_them(follow, expected):
    graph = Graph([Tensor("image", (1, 4, 4, 3))])
    build = Builder(graph)
    x = build.op("ADD", graph.inputs[0], 1.0)
    graph.outputs = follow(build, x, graph.inputs[0])
    assert relevant_bounds(graph)[x] == expected
