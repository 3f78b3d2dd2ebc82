"""Running a finished model. Needs only NumPy, Pillow and a TFLite runtime."""
