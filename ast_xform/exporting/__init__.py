"""`export`: a transformed function as a module that stands alone."""
