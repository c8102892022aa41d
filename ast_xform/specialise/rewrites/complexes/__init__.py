"""Complex numbers in native code, where each is two real ones."""
