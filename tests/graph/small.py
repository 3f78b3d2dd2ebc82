"""Small float graphs with seeded weights."""

import numpy as np

from od_edgetpu.graph.builder import Builder
from od_edgetpu.graph.flatbuffer import table
from od_edgetpu.graph.model import Graph, Op, Tensor


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


class SmallBuilder(Builder):
    def layer(self, x, filters=4, size=1, groups=1, **settings):
        """A convolution that keeps the scale of its input."""
        seed, depth = len(self.graph.ops) + 1, x.shape[3] // groups
        weights = noise(filters, size, size, depth, seed=seed) / np.float32(size * depth**0.5)
        return self.conv(x, weights, 0.2 * noise(filters, seed=seed), **settings)

    def raw(self, kind, operands, shapes, options=None, **fields):
        """An op that only other programs write. `shapes` has one for each output."""
        outputs = [Tensor(self.unique_name(kind.lower()), shape) for shape in shapes]
        self.append(Op(kind, list(map(self.constant, operands)), outputs, options and table(options, **fields)))
        return outputs if len(outputs) > 1 else outputs[0]


def make_graph(build, shape=(1, 8, 6, 4)):
    """`build(builder, x)` gives the output or outputs."""
    graph = Graph([Tensor("x", shape)])
    made = build(SmallBuilder(graph), graph.inputs[0])
    graph.outputs = made if isinstance(made, list) else [made]
    graph.validate()
    return graph


def assert_all_close(actual, expected, tolerance=1e-5):
    assert [value.shape for value in actual] == [value.shape for value in expected]
    for ours, theirs in zip(actual, expected):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
