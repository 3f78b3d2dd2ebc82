"""The output folder: the model with its metadata, the labels, the settings for readers and the report."""
