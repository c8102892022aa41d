"""Lists, dicts, sets, strings and Series whose contents are known only at run time."""
