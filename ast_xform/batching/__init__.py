"""`vmap` on the core form: a member's program as a loop, or as array code for the whole batch."""
