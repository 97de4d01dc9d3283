"""What travels with a call, so that it gives what it would in a process forked from the program.

A fork would copy every variable. A *snapshot* holds those that the call can reach, as they are at
`submit`. A *variable* is a name in the script, in one of the user's own modules, or in a class there.

    # lab.py                                # the script
    DEVICE = "cuda" if gpu() else "cpu"     import lab
    SCALE = 1                               lab.SCALE = 5
    def run(x): ... DEVICE, SCALE ...       def task(x): return lab.run(x)
                                            submit(task, 2)

1. Reach. The bytecode of `task` names `lab.run`, and that of `run` names DEVICE and SCALE (`reach`).
   Pickling a value shows which functions and classes it holds (`variables`).
2. Compare. `lab` travels as source (`own_modules`), and each worker imports it. To learn what an import
   gives, a throw-away process imports it here (`baseline`). DEVICE and `run` are as they are there, so
   they are left to the worker's import. SCALE differs, so it travels, as does all of the script's.
3. Send. The `manifest` lists the variables, each with a version. A warm process assigns those of which
   it has another version, and resets what tasks may have worked out from them (`restoring`).
4. Check. At the next `submit`, a `watch` tells in about a microsecond whether the snapshot still holds.

A call's identity on resume is a digest of all that it reaches, whether that travels or not.
`taking` puts the steps together.
"""
