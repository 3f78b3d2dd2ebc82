"""Tiny YOLOs that decode for themselves, in the ways of their own frameworks."""

import numpy as np

from tests.graph.small import make_graph

SHAPE = (1, 32, 48, 3)
STRIDES = (8, 16)
ANCHORS = {8: [(10.0, 13.0), (16.0, 30.0)], 16: [(33.0, 23.0), (30.0, 61.0)]}


def _cells(y):
    """[1, H, W, 1, 2]: x and y."""
    return np.indices(y.shape[1:3], float)[::-1].transpose(1, 2, 0)[None, :, :, None]


def _feature(b, x, stride):
    return b.op("TANH", b.layer(x, 6, stride=(stride, stride)))


def raw_heads(*widths):
    return make_graph(lambda b, x: [b.layer(_feature(b, x, s), width) for s in STRIDES for width in widths], SHAPE)


def anchored(classes, formula, scale_xy, finish=lambda b, table: table, anchor_major=False, strides=STRIDES):
    """One table [1, N, 5 + classes] of pixel x, y, w, h, objectness and classes, which `finish` may rearrange."""

    def level(b, x, stride):
        y = b.layer(_feature(b, x, stride), 2 * (5 + classes))
        centre, size, rest = b.split(b.reshape(y, [*y.shape[:3], 2, -1]), 4, [2, 2, 1 + classes])
        centre = b.op("ADD", b.op("MUL", b.op("LOGISTIC", centre), scale_xy), _cells(y) - (scale_xy - 1) / 2)
        size = b.op("EXP", size) if formula == "darknet" else b.op("SQUARE", b.op("MUL", b.op("LOGISTIC", size), 2.0))
        parts = [b.op("MUL", centre, float(stride)), b.op("MUL", size, ANCHORS[stride]), b.op("LOGISTIC", rest)]
        table = b.concat(parts, 4)
        return b.reshape(b.transpose(table, [0, 3, 1, 2, 4]) if anchor_major else table, [1, -1, 5 + classes])

    return make_graph(lambda b, x: finish(b, b.concat([level(b, x, stride) for stride in strides], 1)), SHAPE)


def anchor_free(classes, bins=None, extra=0):
    """YOLOv8 as [1, 4 + classes + extra, N], with its sides as distributions over `bins`. YOLOX without them."""

    def level(b, x, stride):
        y = _feature(b, x, stride)
        cells = _cells(y)[:, :, :, 0]
        if bins:
            sides = b.layer(y, 4 * bins)
            if bins > 1:
                shares = b.softmax(b.reshape(sides, [1, -1, 4, bins]))
                sides = b.reshape(b.conv(shares, np.arange(float(bins)).reshape(1, 1, 1, -1)), [*y.shape[:3], 4])
            before, after = b.split(sides, 3, [2, 2])
            centre, size = b.op("MUL", b.op("SUB", after, before), 0.5), b.op("ADD", before, after)
            cells, rest = cells + 0.5, []
        else:
            centre, size = b.split(b.layer(y, 4), 3, [2, 2])
            size, rest = b.op("EXP", size), [b.op("LOGISTIC", b.layer(y, 1))]
        box = b.op("MUL", b.concat([b.op("ADD", centre, cells), size], 3), float(stride))
        table = b.concat(
            [box, *rest, b.op("LOGISTIC", b.layer(y, classes)), *([b.layer(y, extra)] if extra else [])], 3
        )
        return b.reshape(table, [1, -1, table.shape[3]])

    return make_graph(lambda b, x: b.transpose(b.concat([level(b, x, s) for s in STRIDES], 1), [0, 2, 1]), SHAPE)
