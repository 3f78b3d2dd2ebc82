"""The way from a model file to an output folder."""
