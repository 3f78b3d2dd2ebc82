import numpy as np
import pytest

from od_edgetpu.graph.resize import resized
from od_edgetpu.graph.runner import Runner
from od_edgetpu.options import Size
from tests.graph.small import assert_all_close, make_graph, noise


def chain():
    return make_graph(lambda b, x: b.op("TANH", b.op("RELU", b.op("NEG", x))))


def test_between_keeps_only_the_ops_that_are_needed():
    graph = chain()
    assert graph.between([graph.ops[0].output], [graph.ops[1].output]).kinds() == ["RELU"]


def test_a_copy_is_edited_alone():
    graph = chain()
    copy = graph.copy()
    copy.inputs[0].name, copy.ops[0].kind = "other", "ABS"
    assert (graph.inputs[0].name, graph.ops[0].kind, copy.ops[0].inputs) == ("x", "NEG", copy.inputs)


@pytest.mark.parametrize(
    ("order", "cause"), [((1, 0, 2), "before it is written"), ((0, 0, 1, 2), "already written"), ((0, 1), "never")]
)
def test_validate_names_the_damage(order, cause):
    graph = chain()
    graph.ops = [graph.ops[at] for at in order]
    with pytest.raises(ValueError, match=cause):
        graph.validate()


def test_the_runner_gives_inner_tensors_in_the_order_asked_for():
    graph, x = chain(), noise(1, 8, 6, 4)
    negated, rectified = graph.ops[0].output, graph.ops[1].output
    assert_all_close(Runner(graph, [rectified, negated, rectified])(x), [(-x).clip(0), -x, (-x).clip(0)], 0)


def encoder_decoder(b, x):
    down = b.layer(x, 8, 3, stride=(2, 2), padding=[[1, 1], [1, 1]])
    gate = b.pool("AVERAGE_POOL_2D", down, down.shape[1:3], (1, 1), [[0, 0], [0, 0]])
    up = b.concat(
        [b.upsample(b.op("MUL", down, gate), (2, 2)), b.depth_to_space(down, np.arange(8).reshape(2, 2, 2))], 3
    )
    rows = b.reshape(b.narrow(down, 3, 0, 4), [1, -1, 4])
    return [b.narrow(up, 1, 1, up.shape[1] - 1), b.reshape(b.softmax(rows), [*down.shape[:3], 4])]


@pytest.mark.parametrize("size", [Size(20, 6), Size(4, 16)])
def test_a_resized_graph_equals_one_built_at_that_size(size):
    shape = (1, size.height, size.width, 4)
    ours, built = resized(make_graph(encoder_decoder), size), make_graph(encoder_decoder, shape)
    assert [op.output.shape for op in ours.ops] == [op.output.shape for op in built.ops]
    assert_all_close(Runner(ours)(noise(*shape)), Runner(built)(noise(*shape)), 0)


@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        (lambda b, x: b.op("FULLY_CONNECTED", b.reshape(x, [1, -1]), noise(2, 192), noise(2)), "FULLY_CONNECTED"),
        (lambda b, x: b.op("ADD", x, noise(1, 8, 6, 4)), "ADD"),
        (lambda b, x: b.narrow(x, 1, 0, 4), "STRIDED_SLICE"),
        (lambda b, x: b.reshape(x, [1, 4, 12, 4]), "RESHAPE"),
    ],
)
def test_resizing_names_the_op_that_is_tied_to_one_size(build, culprit):
    with pytest.raises(ValueError, match=f"^{culprit} "):
        resized(make_graph(build), Size(12, 16))
