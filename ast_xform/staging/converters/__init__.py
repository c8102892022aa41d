"""The converters, one for each construct, in the order in which they run."""

from ast_xform.staging.converters.blocks import Declarations
from ast_xform.staging.converters.calls import Calls, Messages, Sums
from ast_xform.staging.converters.conditionals import Conditionals
from ast_xform.staging.converters.exceptions import Exceptions
from ast_xform.staging.converters.functions import Functions
from ast_xform.staging.converters.jumps import Jumps
from ast_xform.staging.converters.logic import Logic
from ast_xform.staging.converters.loops import Loops
from ast_xform.staging.converters.protocols import Protocols
from ast_xform.staging.converters.stores import Creations, OuterVariables, Subscripts

CONVERTERS = (
    Functions,
    Jumps,
    OuterVariables,
    Sums,
    Creations,
    Messages,
    Subscripts,
    Calls,
    Logic,
    Protocols,
    Exceptions,
    Conditionals,
    Loops,
    Declarations,
)
