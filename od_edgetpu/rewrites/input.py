"""Moving the preprocessing into the model, so that it takes raw RGB bytes."""

from __future__ import annotations

import numpy as np

from od_edgetpu.graph.builder import Builder, fused_activation
from od_edgetpu.graph.linear import LinearOp
from od_edgetpu.graph.model import Graph, Quantization, Tensor
from od_edgetpu.preprocessing import Preprocessing
from od_edgetpu.rewrites.folding import as_channel_affine

_HALF_A_GREY_LEVEL = 0.501


def fold_preprocessing(original: Graph, preprocessing: Preprocessing) -> tuple[Graph, Quantization]:
    """A copy whose input is (rgb - zero_point) * scale, and that quantization.

    The zero point is the model's mean, so that a convolution pads with the mean, as it did in training. It has to
    be one whole number: a mean of 127.5 pads with 128, half a grey level off. Means that differ by channel are
    subtracted by a 1x1 convolution, ahead of any padding.
    """
    graph = original.copy()
    matrix, offset = _absorb_own_normalisation(graph, *preprocessing.affine())
    old, gains = graph.inputs[0], matrix.sum(axis=1)
    means, scale = -offset / gains, float(np.abs(gains).mean())
    zero_point = int(np.clip(np.round(means.mean()), 0, 255))
    matrix, offset = matrix / scale, offset + gains * zero_point
    new = Tensor("image", (*old.shape[:3], 3))
    build = Builder(Graph([new]), "preprocessing")
    readers = _convolutions_on(graph, old)
    if readers and np.abs(means - zero_point).max() <= _HALF_A_GREY_LEVEL:
        for conv in readers:
            weights, bias = conv.weights @ matrix, conv.bias + conv.weights.sum(axis=(1, 2)) @ offset
            conv.input.shape = (*conv.input.shape[:3], 3)
            conv.op.inputs[1:] = [build.constant(weights), build.constant(bias)]
        fed = new
    elif len(matrix) == 3 and np.allclose(matrix, np.eye(3)) and np.allclose(offset / scale, 0, atol=1e-3):
        fed = new
    else:
        fed = build.conv(new, matrix[:, None, None, :], offset)
    for op in graph.ops:
        op.inputs = [fed if tensor is old else tensor for tensor in op.inputs]
    graph.inputs, graph.ops = [new], build.graph.ops + graph.ops
    return graph, Quantization.per_tensor(scale, zero_point)


def _absorb_own_normalisation(graph: Graph, matrix: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes leading Rescaling and Normalization layers out of the graph, and into the result."""
    while len(readers := graph.readers()[graph.inputs[0]]) == 1 and readers[0].output not in graph.outputs:
        affine = None if fused_activation(readers[0]) else as_channel_affine(readers[0])
        if affine is None or not affine[1].all():
            break
        matrix, offset = matrix * affine[1][:, None], offset * affine[1] + affine[2]
        graph.inputs = [readers[0].output]
        graph.prune()
    return matrix, offset


def _convolutions_on(graph: Graph, image: Tensor) -> list[LinearOp]:
    """Those that read the image, perhaps padded. Empty if anything else reads it."""
    readers, found = graph.readers(), []
    for op in readers[image]:
        is_border = op.kind == "PAD" and op.output.shape[3] == image.shape[3] and op.output not in graph.outputs
        found += [LinearOp.of(conv) for conv in (readers[op.output] if is_border else [op])]
    convolutions = [conv for conv in found if conv and conv.op.kind == "CONV_2D"]
    return convolutions if len(convolutions) == len(found) else []
