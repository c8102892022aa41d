"""The state of one running derivative: boxes, shadows and recorded steps."""
