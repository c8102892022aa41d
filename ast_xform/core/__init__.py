"""The vocabulary that every stage shares: types, records of primitives, and the core form."""
