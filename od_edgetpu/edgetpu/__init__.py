"""What the Edge TPU compiler is predicted to do with a graph, and the real compiler where it is installed."""
