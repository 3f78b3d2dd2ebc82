"""SSDs of the TensorFlow 2 Object Detection API, from a pipeline.config and a checkpoint."""

from od_edgetpu.sources.odapi.source import describe, load

__all__ = ["describe", "load"]
