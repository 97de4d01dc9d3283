IS_EACH_FUNCTION_NEW = True


def call(n):
    return (lambda x: x * n), 3


def answer(n):
    return 3 * n
