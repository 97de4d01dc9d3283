IS_FUNCTION_DATA = True


def call(n):
    return (lambda x: x * n), 3


def answer(n):
    return 3 * n
