"""Darknet models: a .cfg file and its .weights."""
