"""`python -m ast_xform`: the command line."""

import sys

from ast_xform.cli import main

sys.exit(main())
