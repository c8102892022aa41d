"""Checks for derivatives and for the rules behind them, and random programs to check."""

from ast_xform.testing.checks import check_grads, check_rule
from ast_xform.testing.programs import programs

__all__ = ["check_grads", "check_rule", "programs"]
