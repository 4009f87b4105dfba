"""Starts cudainstr's part in each interpreter that finds this folder on its PYTHONPATH.

Any version of Python may read this file.
"""

import os
import sys

OLDEST = (3, 10)


def run_the_hidden_one():
    # type: () -> None
    """Python imports only one module of this name, and the user's environment may have its own."""
    here = os.path.dirname(os.path.abspath(__file__))
    path = sys.path[:]
    own = sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in path if os.path.abspath(folder) != here]
    without_here = sys.path[:]
    try:
        __import__(own.__name__)
    except ImportError as error:
        if getattr(error, "name", own.__name__) != own.__name__:
            raise
    finally:
        sys.modules.setdefault(own.__name__, own)
        sys.path[:] = path if sys.path == without_here else [here] + sys.path


if sys.version_info >= OLDEST:
    from _cudainstr import startup

    startup.start()
run_the_hidden_one()
