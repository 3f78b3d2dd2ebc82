"""Accuracy, speed and memory, measured beside other routes. README.md gives the method."""
