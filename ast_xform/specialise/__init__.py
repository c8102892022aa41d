"""From the user's call tree to one typed function in core form, by partial evaluation.

Whatever is known when compiling (functions, tuples, objects, ranks, options) is evaluated away.
Operations on run-time numbers and arrays are emitted as statements.
"""
