"""Import libraries once for each node, by forking slots from a process that has them: a template.

Thirty-two slots that each import pandas read the same files 32 times, and hold 32 copies. A template
takes the tasks' environment, imports the installed libraries that they use, and from then on only forks.
It never imports the user's own modules. Libraries fix their thread counts and GPUs on import, so each
environment has a template of its own. Starting eight slots with NumPy took 1.18 s of CPU, and 1.55 s without.

Every slot is the fork server's child, wherever it was forked, so that a template's death harms no task:

    fork server ── template ── go-between ── slot        The slot reports its id to the fork server, which
    ends fork server ── slot                                  the go-between, and so inherits the slot.
"""
