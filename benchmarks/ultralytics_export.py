"""Runs in Ultralytics' environment.

restore ONNX PT      the .pt file that an ONNX export of YOLOv8n was made of, with batch normalisation folded in
export PT DATA_YAML  its Edge TPU export, up to the compiler
"""

import sys

from ultralytics import YOLO
from ultralytics.engine.exporter import Exporter


def restore(source: str, target: str) -> None:
    import onnx
    import torch
    from ultralytics.nn.tasks import DetectionModel

    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(source).graph.initializer}
    model = DetectionModel("yolov8n.yaml").eval().fuse()
    model.load_state_dict({name: torch.tensor(stored[name]) for name in model.state_dict()})
    torch.save({"model": model}, target)


def export(weights: str, data: str) -> None:
    # Only this format normalises the boxes; in pixels, they leave no int8 step for the scores.
    Exporter.export_edgetpu = lambda self, tflite_model: str(tflite_model)
    YOLO(weights).export(format="edgetpu", quantize=8, data=data, imgsz=640)


if __name__ == "__main__":
    {"restore": restore, "export": export}[sys.argv[1]](*sys.argv[2:])
