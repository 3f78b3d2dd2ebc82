"""The real detectors and their data, as paths in the shared folder."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from od_edgetpu.heads.postprocess import Nms

SCORING = Nms(score_threshold=0.01, iou_threshold=0.6, max_detections=100, detections_per_class=100, regular=True)
SCORING_FLAGS = {name: getattr(SCORING, name) for name in ("score_threshold", "iou_threshold", "max_detections")}


class Model(NamedTuple):
    name: str
    file: str
    labels: str = "coco/coco.names"

    def flags(self, shared: Path) -> dict[str, Path]:
        labels = shared / "data" / self.labels
        return {
            "pipeline_config" if self.file.endswith(".config") else "model": shared / "models" / self.file,
            "label_map": labels,
            "calibration": labels.with_name("train.record"),
            "eval": labels.with_name("val.record"),
        }


SSD = Model("ssd", "ssd_fpnlite_320/pipeline.config", "bccd/label_map.pbtxt")
YOLO_FASTEST = Model("yolo-fastest", "darknet/yolo-fastest-1.1.cfg")
YOLOV8N = Model("yolov8n", "onnx/yolov8n.onnx")
MODELS = {
    model.name: model
    for model in (
        SSD,
        YOLO_FASTEST,
        Model("yolo_decoded", "other/yolo_decoded.h5"),
        Model("yolov5n", "onnx/yolov5n.onnx"),
        YOLOV8N,
        Model("yolo11n", "onnx/yolo11n.onnx"),
        Model("yolox_nano", "onnx/yolox_nano.onnx"),
    )
}
