"""See which files commands open, so that a resume can tell if one has changed.

    slot ── Begin, End ──> watcher <── inotify ── the directories of commands and of their scripts
         <── Opened ─────┘         <── a pipe ─── the manager, for the files that it opens itself

A worker has one watcher, since a user may have only 128 inotify queues. It is a process, which the fork
server starts for the first command that needs it. `ledger` decides which commands an event counts for.
"""
