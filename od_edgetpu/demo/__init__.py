"""The demo: generated shapes, and a small SSD that is trained on them."""
