"""From the core form to Python that people can read."""
