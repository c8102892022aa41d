"""All that generated Python imports. It depends on NumPy alone."""
