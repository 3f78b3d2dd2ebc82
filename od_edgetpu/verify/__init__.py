"""Measuring the written model against the float one."""
