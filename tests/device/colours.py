"""A real, tiny detector: each cell of a 4x4 grid scores its red, green and blue as classes 0, 1 and 2."""

import io
import json
import zipfile

import numpy as np

from od_edgetpu.graph import flatbuffer
from od_edgetpu.graph.builder import Builder
from od_edgetpu.graph.model import Graph, Op, Quantization, Tensor
from od_edgetpu.heads.postprocess import Nms, append_postprocess_op
from od_edgetpu.options import Size

SIZE = Size(32, 32)
LABELS = ["red", "green", "blue"]


def colour_model(dtype=np.uint8, order=(0, 1, 2, 3), gains=(1, 1, 1), resize=None):
    """A float input runs from -1 to 1. With `resize`, the file has labels and preprocessing packed in."""
    image = Tensor("image", (1, 32, 32, 3), np.dtype(dtype))
    graph = Graph([image])
    build = Builder(graph)
    if dtype == np.float32:
        levels = build.channel_affine(image, 0.5, 0.5)
    else:
        image.quantization = Quantization.per_tensor(1 / 255, np.iinfo(dtype).min)
        levels = Tensor("levels", image.shape)
        build.append(Op("DEQUANTIZE", [image], [levels]))
    cells = build.channel_affine(build.pool("AVERAGE_POOL_2D", levels, (8, 8), (8, 8)), gains)
    anchors = [[(row + 0.5) / 4, (column + 0.5) / 4, 0.25, 0.25] for row in range(4) for column in range(4)]
    inputs = build.constant(np.zeros((1, 16, 4))), build.reshape(cells, (1, 16, 3)), build.constant(anchors)
    append_postprocess_op(graph, inputs, 3, Nms(0.1, 0.5, 10, 10, regular=True))
    graph.outputs = [graph.outputs[position] for position in order]
    file = io.BytesIO(flatbuffer.write(graph))
    if resize:
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("labels.txt", "\n".join(LABELS))
            archive.writestr("preprocessing.json", json.dumps({"resize": resize}))
    return file.getvalue()


def picture(cells, rows=4):
    """`cells` are (row, column, class, level). Gives the pixels, and the boxes of those cells."""
    pixels = np.zeros((8 * rows, 32, 3), np.uint8)
    for row, column, index, level in cells:
        pixels[8 * row : 8 * row + 8, 8 * column : 8 * column + 8, index] = level
    return pixels, [[row / rows, column / 4, (row + 1) / rows, (column + 1) / 4] for row, column, _, _ in cells]
