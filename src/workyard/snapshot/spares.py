"""The script's definitions that a call does not name, in case it unpickles something that does.

`pickle.load` finds a class through `__main__.__getattr__`, so a worker loads these only if it is asked
for one. They must cost little to check, so a definition is left out if it leads to large data or to a
variable that the program changes, and a function if it leads to one of the user's modules. Asking for
one that is left out raises AttributeError.
"""

import sys

from workyard.pickling.definitions.homes import SCRIPT, Key, home_of, is_class, table_of
from workyard.pickling.dumping import DEFINITIONS, TooLarge
from workyard.snapshot.known import Variables
from workyard.snapshot.search import Search, Unsendable
from workyard.snapshot.variables import PickledVariable

_MOST_VARIABLES = 60
"""Functions are added only while there are fewer. Classes always are."""


def spare_keys(variables: Variables, nothing: PickledVariable) -> frozenset[Key]:
    """`nothing` is a root that leads nowhere."""
    table = table_of(sys.modules[SCRIPT]).copy() if SCRIPT in sys.modules else {}
    named = [name for name, it in table.items() if is_class(it) or type(it) in DEFINITIONS]
    keys, reached = set(), set[Key]()
    for name in sorted(named, key=lambda name: not is_class(table[name])):
        is_wanted = is_class(table[name]) or len(reached) < _MOST_VARIABLES
        if is_wanted and home_of(table[name]) == (key := (SCRIPT, name)):
            try:
                is_function = not is_class(table[name])
                search = Search(variables, nothing, [key], None, is_spare=True, keeps_to_script=is_function)
            except (Unsendable, TooLarge):
                continue
            keys.add(key)
            reached.update(search.found)
    return frozenset(keys)
