"""What the text of the program and of its modules says about how a variable came by its value.

It goes by names alone, and so takes more changes for possible than there are. Such values travel.
"""

import inspect
import linecache
import re
import sys
from collections import defaultdict
from collections.abc import Iterable

from workyard.client.module_text import Facts, facts_of

_OF_THE_NODE = {
    *("getpid", "gethostname", "getfqdn", "uname", "node()", "Get_rank"),
    *("cpu_count", "sched_getaffinity", "virtual_memory", "gettempdir", "which"),
    *("is_available", "device_count", "devices"),
}
_is_node_variable = re.compile(
    r"(SLURM|PBS|LSB|SGE|_?CONDOR|OMPI|PMI|CUDA)_\w+|\w+_NUM_THREADS|(LOCAL_)?RANK"
    r"|TMP|TMPDIR|HOSTNAME|JOB_ID|NSLOTS|PWD"
).fullmatch
_UNSEEDED = {"default_rng()", "Random()", "RandomState()"}
_OF_THE_PROCESS = _OF_THE_NODE | _UNSEEDED
_OF_THE_PROCESS |= {"environ", "getenv", "__file__", "ImportError", "ModuleNotFoundError"}
_RANDOM = _UNSEEDED | {"random", "rand", "randn", "randint", "randperm", "rvs", "shuffle", "sample"}
_RANDOM |= {"permutation", "urandom", "uuid4", "token_hex"}
_CLOCK = {"time()", "time_ns()", "now", "utcnow", "today", "strftime"}
_is_reading = re.compile(r"open|(\w+_)?load\w*|read\w*|genfromtxt|i?glob|listdir|iterdir").fullmatch


def cell_count() -> int:
    return len(getattr(sys.modules.get("__main__"), "_ih", ()))


class History:
    def __init__(self, texts: dict[str, bytes]) -> None:
        main = sys.modules.get("__main__")
        self.cells = cell_count()
        cells = getattr(main, "_ih", None) or ["".join(linecache.getlines(getattr(main, "__file__", "")))]
        self._unread = not any(cells)
        """The program was typed at a prompt, so it may have done anything."""
        self._program = [facts_of(cell.encode(errors="replace")) for cell in cells]
        self._modules = {name: facts_of(text) for name, text in texts.items()}
        every = [*self._program, *self._modules.values()]
        self.assigned = set[str]().union(*(facts.assigned for facts in every))
        self.deleted = set[str]().union(*(facts.deleted for facts in every))
        self._executors = set[str]().union(*(facts.executors for facts in every))
        self._keys = set[str]().union(*(facts.environment_keys for facts in every))
        self._passed = _passed_on(self._program).union(
            *(_passed_on([each]) for each in self._modules.values())
        )
        imported = {name for facts in self._program for name, _ in facts.imported}
        imported.update(word for cell in cells for word in re.findall(r"from +(\w+)", cell))
        self._is_hosted = imported.isdisjoint(part for name in texts for part in name.split("."))
        """The program is a library's, such as pytest, which may have called anything."""
        self._made_from: dict[str, set[str]] = defaultdict(set)
        self._leads_to: dict[str, set[str]] = defaultdict(set)
        for name, alias in (pair for facts in every for pair in facts.imported):
            self._made_from[alias].add(name)
            self._leads_to[name].add(alias)
        for facts in self._modules.values():
            for statement in (*facts.statements, *facts.attributes):
                words = statement.words | self._run_here(statement.handed)
                for name in statement.binds:
                    self._made_from[name] |= words
                # `register(f)` lets whoever has `register` call `f`.
                for word in words:
                    self._leads_to[word] |= statement.binds | statement.decorators or words

    def may_be_rebound(self, module: str, name: str) -> bool:
        facts = self._modules[module]
        return (
            self._unread
            or name in self.assigned
            or name in facts.globals
            or facts.binds_unseen
            or module.rpartition(".")[2] in self._passed
        )

    def sources(self, name: str) -> set[str]:
        """The words of all that importing works it out from."""
        return _closure([name], self._made_from)

    def is_of_the_process(self, name: str) -> bool:
        """Whether importing works it out from the machine, the environment or a new random seed."""
        words = self.sources(name)
        return not words.isdisjoint(_OF_THE_PROCESS) and words.isdisjoint(self._keys)

    def is_of_the_node(self, name: str) -> bool:
        words = self.sources(name)
        return not words.isdisjoint(_OF_THE_NODE) or any(map(_is_node_variable, words))

    def says_only_where(self, name: str) -> bool:
        """Whether it tells where the program runs, and nothing of what it is asked to work out."""
        words = self.sources(name)
        return (self.is_of_the_node(name) or "__file__" in words) and not any(map(_is_reading, words))

    def is_drawn(self, name: str) -> bool:
        """Whether importing takes it from random numbers, or shuffles or fills it with them."""
        words = self.sources(name)
        statements = (each for facts in self._modules.values() for each in facts.statements)
        return not words.isdisjoint(_RANDOM) or any(
            name in each.words and name not in each.binds and not each.words.isdisjoint(_RANDOM)
            for each in statements
            if not each.is_definition
        )

    def is_seeded_anew(self, name: str) -> bool:
        return not self.sources(name).isdisjoint(_UNSEEDED) or self.is_of_the_node(name)

    def is_of_the_clock(self, name: str) -> bool:
        return not self.sources(name).isdisjoint(_CLOCK)

    def is_set_in_environment(self, name: str) -> bool:
        return not self.sources(name).isdisjoint(self._keys)

    def may_be_touched(self, module: str, name: str) -> bool:
        """Whether the program names it, or anything that could lead to it, other than to submit that."""
        names, frame = _closure([name], self._leads_to), inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_globals.get("__name__") in self._modules and frame.f_code.co_name in names:
                return True
        statements = [statement for facts in self._program for statement in facts.statements]
        # A worker imports only the modules that its task needs.
        for other in self._modules.keys() - {module}:
            statements += [each for each in self._modules[other].statements if not each.is_definition]
        return self._is_hosted or any(
            not names.isdisjoint(each.words | self._run_here(each.handed)) for each in statements
        )

    def _run_here(self, handed: set[tuple[str, str]]) -> set[str]:
        return {name for receiver, name in handed if receiver not in self._executors}


def _passed_on(texts: list[Facts]) -> set[str]:
    """What is imported and then used as a value, as the module is in `apply(config, overrides)`."""
    bare = set[str]().union(*(facts.bare for facts in texts))
    return {name for facts in texts for name, alias in facts.imported if alias in bare}


def _closure(start: Iterable[str], edges: dict[str, set[str]]) -> set[str]:
    found, pending = set(start), list(start)
    while pending:
        new = edges.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found
