"""One reader per model format. Each yields the graph form; TensorFlow is imported nowhere else."""
