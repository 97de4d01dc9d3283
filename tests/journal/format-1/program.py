"""The program whose run is stored beside it. Every later Workyard must resume it without running a task."""

import workyard

with workyard.Executor(name="kept", resume=True, local_cores=1) as yard:
    first = yard.command("sort in > out; date +%N", inputs={"in": "words"}, outputs={"out": "sorted"})
    second = yard.command("yes long | head -n 7000; date +%N", after=[first], env={"A": "b"}, key="second")
    print(first.result().stdout.strip(), second.result().stdout.split()[-1], len(second.result().stdout))
