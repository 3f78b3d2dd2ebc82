"""YOLO and RetinaNet of the TensorFlow Model Garden, from an experiment's YAML and a checkpoint."""

from od_edgetpu.sources.garden.source import describe, load

__all__ = ["describe", "load"]
