"""`makeflow_analyze`: check a workflow, or describe it, without running it."""

from collections import Counter

from workyard.flow.drawing import depths_of
from workyard.model.errors import printable
from workyard.workqueue.options import StockParser
from workyard.workqueue.workflow_file import add_workflow_flags, read_workflow


def main(argv: list[str]) -> int:
    parser = StockParser("makeflow_analyze", "Check or describe a workflow.", debugging=False)
    add_workflow_flags(parser)
    parser.add_argument("-k", "--syntax-check", action="store_true", help="only look for faults")
    for flags, view, text in (
        (("-i", "--analyze-exec"), "shape", "count its rules, and measure its depth and width"),
        (("-I", "--show-input"), "inputs", "list the files that no rule makes"),
        (("-O", "--show-output"), "outputs", "list the files that rules make"),
    ):
        parser.add_argument(*flags, dest="view", action="store_const", const=view, help=text)
    args = parser.parse_args(argv)
    graph = read_workflow(args)
    if args.syntax_check:
        print(printable(f"{args.file}: Syntax OK."))
    elif args.view == "shape":
        depths = depths_of(graph)
        # Children that wait for one rule alone are sure to be ready together.
        together = Counter(parents for parents in graph.parents if len(parents) == 1)
        print(f"num_of_tasks\t{len(depths)}\ndepth\t{max(depths, default=0) + 1}")
        print(f"width_uniform_task\t{max(Counter(depths).values(), default=0)}")
        print(f"width_guaranteed_max\t{max(together.values(), default=0)}")
    elif args.view:
        outputs = (name for rule in graph.rules for name in rule.outputs)
        for name in graph.sources if args.view == "inputs" else outputs:
            print(printable(name))
    return 0
