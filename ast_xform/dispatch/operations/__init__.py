"""What the dispatcher does for each kind of operation in rewritten code."""
