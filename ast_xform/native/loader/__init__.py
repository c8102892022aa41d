"""What machine code needs in order to run. Nothing here imports Numba.

Machine code holds no addresses, only symbols, so another process can load it from the disk cache.
"""
