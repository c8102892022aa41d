"""A function as a graph of nodes, and its division into regions that run elsewhere."""
