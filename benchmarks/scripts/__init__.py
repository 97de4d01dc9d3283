"""Everyday programs. `rows/everyday.py` runs each as `__main__`, as its user would.

One that measures a rate defines `call(n)`, the function and arguments of the nth call, and `answer(n)`.
`IS_FUNCTION_DATA` marks a function that a peer cannot register, so that it goes with each call.
"""
