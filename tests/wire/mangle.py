"""Traffic as stock peers send it, and seeded damage to it."""

import random

MANAGER_SIDE = (
    b"put file-0-fc91-in%2520.txt 6 0644\nhello\n"
    b"task 1\ncmd 28\ntr a-z A-Z <in >out; echo okcategory default\n"
    b"cores 1.000\ngpus 0\nmemory 500\ndisk 500\nwall_time 100.000000\nenv 5\nA=b c\n"
    b"infile file-0-fc91-in%20.txt in 1\ndir empty dir\noutfile file-2-00ba-out.txt out 0\nend\n"
    b"dir file-3-8277-d\nput a%20b 2 0644\nx\nsymlink l 3\na bdir sub\nend\nend\n"
    b"putcmd true%20%25%25 cmd-0-77 0 777\n"
    b"send_results -1\nget file-2-00ba-out.txt 1\nkill 1\nunlink file-2-00ba-out.txt\ncheck\n"
)
GREETING = (
    b"workqueue 11 node1 Linux x86_64 7.16.4\ninfo worker-id worker-9537\nfeature big%20mem\nalive\n"
    b"resource workers 1 1 1\nresource disk 1000 1000 1000\nresource memory 1000 1000 1000\n"
    b"resource gpus 0 0 0\nresource cores 2.000 2.000 2.000\nresource tag 0\n"
    b"info end_of_resource_update 0\ninfo tasks_running 0\ninfo worker-end-time 0\n"
)
WORKER_SIDE = GREETING + (
    b"cache-update cmd-0-77 5 100\ncache-invalid url-0-78 4\noops"
    b"info tasks_running 1\navailable_results\nupdate 1 log 0 2\nhi"
    b"result 0 0 3 3212 1\nok\ninfo tasks_running 0\nend\n"
    b"dir o1 0\ndir o1/s 0\nfile o1/a  b  2\n1\nmissing o1/gone 2\nend\n"
)
_WORDS = [
    b"",
    b"-1",
    b"0",
    b"1.5",
    b"nan",
    b"9" * 18,
    b"9" * 30,
    b"..",
    b"../up",
    b"%2E%2E%2Fup",
    b"%",
    b"\0",
]


def mangled(transcript, count, seed=11):
    """`count` copies, each with a few bytes, words or lines changed, dropped or repeated."""
    choose = random.Random(seed)
    for _ in range(count):
        data = transcript
        for _ in range(choose.randint(1, 3)):
            separator = choose.choice([b"\n", b" ", b" ", bytes([choose.choice(data)])])
            parts = data.split(separator)
            at = choose.randrange(len(parts))
            replacements = [[], [parts[at]] * 2, [choose.choice(parts)], [choose.randbytes(3)]]
            parts[at : at + 1] = choose.choice([*replacements, *[[choose.choice(_WORDS)]] * 4])
            data = separator.join(parts) or transcript
        yield data
