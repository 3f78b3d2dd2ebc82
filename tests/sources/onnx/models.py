"""ONNX files written in ONNX's own text syntax."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from tests.graph.small import noise


def write_model(path, body, opset=17, shape="1,3,6,8", metadata=None, **constants):
    """`body` computes y from x. A tuple among `constants` is the shape of random weights; a list holds values."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}]> main (float[{shape}] x) => (y) {{ {body} }}'
    )
    for seed, (name, value) in enumerate(constants.items(), 1):
        array = noise(*value, seed=seed) / 2 if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def run_onnx(path, image):
    """The outputs for an NHWC image."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, settings)
    (source,) = session.get_inputs()
    planar = image.transpose(0, 3, 1, 2).astype(np.float16 if "float16" in source.type else np.float32)
    return session.run(None, {source.name: planar})


def write_yolox(path, tail="y = Identity(table)", shape="1,3,32,48", **settings):
    """Raw heads for 2 classes at strides 8 and 16, as a table that `tail` turns into the output."""
    body, weights = "", {"flat": [1, 7, -1]}
    for stride in (8, 16):
        body += f"f{stride} = AveragePool<kernel_shape=[{stride},{stride}], strides=[{stride},{stride}]>(x) "
        for part, width in (("box", 4), ("objectness", 1), ("classes", 2)):
            weights[f"w{part}{stride}"] = (width, 3, 1, 1)
            body += f"{part}{stride} = Conv(f{stride}, w{part}{stride}) "
        body += f"""o{stride} = Sigmoid(objectness{stride}) c{stride} = Sigmoid(classes{stride})
            all{stride} = Concat<axis=1>(box{stride}, o{stride}, c{stride}) r{stride} = Reshape(all{stride}, flat) """
    return write_model(path, f"{body} table = Concat<axis=2>(r8, r16) {tail}", shape=shape, **weights, **settings)
