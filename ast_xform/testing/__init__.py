"""Checks for derivatives and for the rules behind them."""

from ast_xform.testing.checks import check_grads, check_rule

__all__ = ["check_grads", "check_rule"]
