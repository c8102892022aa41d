"""Loops whose iterations, the *members*, are independent: on threads, and in vector lanes."""
