"""Parts for building transforms of your own."""

from ast_xform.frontend.printing import to_source
from ast_xform.frontend.quoting import quote, quote_expr
from ast_xform.optimise.base import Pass
from ast_xform.optimise.facts import Effect, Fact
from ast_xform.optimise.patterns import rewrite
from ast_xform.optimise.values import Values
from ast_xform.splitting.events import EventTracker
from ast_xform.splitting.graph import Graph, Node
from ast_xform.splitting.normalising import graph
from ast_xform.toolkit.dot import to_dot
from ast_xform.toolkit.interpreter import Interpreter, ShapeProp
from ast_xform.toolkit.program_graph import program_graph
from ast_xform.toolkit.splitter import OperatorSupport, split
from ast_xform.toolkit.transformer import Transformer
from ast_xform.toolkit.trees import cfg, def_use, parse

__all__ = [
    "Effect",
    "EventTracker",
    "Fact",
    "Graph",
    "Interpreter",
    "Node",
    "OperatorSupport",
    "Pass",
    "ShapeProp",
    "Transformer",
    "Values",
    "cfg",
    "def_use",
    "graph",
    "parse",
    "program_graph",
    "quote",
    "quote_expr",
    "rewrite",
    "split",
    "to_dot",
    "to_source",
]
