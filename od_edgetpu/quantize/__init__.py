"""Post-training quantization to plain int8. `pipeline` holds the steps."""
