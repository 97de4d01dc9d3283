"""What the commands do with a workflow. Each prints its own account."""

import signal

from workyard.flow.graph import Graph
from workyard.flow.options import FlowOptions
from workyard.model.errors import BadInput, printable, say
from workyard.model.units import count
from workyard.system.collector import collect_seldom, collector_paused


def run(graph: Graph, options: FlowOptions) -> bool:
    """Whether every rule succeeded. A signal to end stops the rules, and raises KeyboardInterrupt."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    with collector_paused():
        from workyard.flow.engine import FlowDriver

        engine = FlowDriver(graph, options)
    collect_seldom()
    return engine.run()


def dry_run(graph: Graph, options: FlowOptions) -> None:
    from workyard.flow.engine import FlowDriver

    if options.pool and options.pool.served:
        raise BadInput("--dry-run cannot ask a manager that is already running")
    would_run = 0
    for number, reason in FlowDriver(graph, options).explain():
        would_run += 1
        print(printable(f"rule {number}: {graph.rules[number].title()}  # {reason}"))
    say(f"{would_run:,} of {count(len(graph.needed), 'rule')} would run")


def check(graph: Graph, options: FlowOptions) -> None:
    from workyard.flow.outputs import Outputs
    from workyard.flow.tasks import Tasks

    with collector_paused():
        Tasks(graph, Outputs(graph), options, graph.missing_sources(allowed=not options.check_sources))
    rules, sources = count(len(graph.rules), "rule"), count(len(graph.sources), "source file")
    say(f"{options.path} is sound: {rules}, {sources}, {max(graph.heights(), default=-1) + 1:,} deep")


def clean(options: FlowOptions, which: str) -> None:
    from workyard.flow.clean import clean

    for name in clean(options, which):
        print(printable(f"{'would delete' if options.dry_run else 'deleted'} {name}"))
