"""The walk over a program's statements, and what it writes for each kind of operation."""
