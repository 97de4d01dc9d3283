"""Pickle functions and classes whole, for a process that cannot import them.

`pickle` writes a definition as its *home*: the module and the name under which it is found. A lambda
has no home, and the script's home is empty on a worker, so these are written part by part. A function
is written without its globals. It is bound to the module of the same name wherever it arrives.

Journals keep results that name the functions here, so those must keep their names and arguments.
"""
