"""Exporting from inside a training run. `od_edgetpu.flags` and `od_edgetpu.hooks` are the public face of this."""
