"""Do in a template the setting up that libraries put off until their first use.

Otherwise each slot would import those modules and start that allocator for itself: 7 MB a slot for pandas
and scikit-learn. All slots are forked before any call has shown what it uses, so this cannot be learned.
"""

import contextlib
import importlib
import sys

from workyard.system.environment import is_workers_own

_OWN = ("workyard.system.mapped_file", "workyard.pickling.dumping")
"""What a slot imports for its first large argument, and its first result that is more than a number."""


def warm_up() -> None:
    """It changes no setting and draws no random number, so a failure costs only memory."""
    for name in _OWN:
        importlib.import_module(name)
    is_workers_own(b"")  # It compiles a pattern, which would cost each slot half a megabyte.
    if pandas := sys.modules.get("pandas"):
        with contextlib.suppress(Exception):
            table = pandas.DataFrame({"a": [0.0]})[["a"]]
            if validation := sys.modules.get("sklearn.utils.validation"):
                validation.check_array(table)
