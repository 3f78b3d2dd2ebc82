"""Box decoding: what a detector's raw outputs mean, and the ops that turn them into detections."""
