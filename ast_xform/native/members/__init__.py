"""Loops whose iterations, the *members*, are independent: on threads, and in the lanes of vectors."""
