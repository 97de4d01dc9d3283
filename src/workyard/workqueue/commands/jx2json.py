"""`jx2json`: evaluate JX and print JSON. Unlike stock, it exits 1 when the evaluation fails."""

from workyard import jx
from workyard.flow.flags import add_argument_flags
from workyard.flow.load import evaluate_arguments
from workyard.model.errors import WorkyardError, say
from workyard.workqueue.options import StockParser


def _unevaluated(source: jx.SourceText, pretty: bool) -> str:
    """Plain data is printed anew. Anything with an expression is checked, and printed as it was written."""
    try:
        return jx.dumps(jx.parse_data(source), pretty=pretty)
    except jx.ParseError:
        return jx.parse(source).source.text.strip()


def main(argv: list[str]) -> int:
    parser = StockParser("jx2json", "Evaluate JX and print JSON.", debugging=False)
    parser.add_argument("file", nargs="?", help="default: standard input")
    add_argument_flags(parser, ["-a", "--args", "-c", "--context"], ["-d", "--define"])
    parser.add_argument("-p", "--pretty", action="store_true", help="indent the result")
    parser.add_argument("-n", "--noeval", action="store_true", help="only parse")
    args = parser.parse_args(argv)
    try:
        names = evaluate_arguments(args.arguments)
        source = jx.SourceText.read(args.file) if args.file else jx.SourceText.read(0, "stdin")
        if args.noeval:
            print(_unevaluated(source, args.pretty))
        else:
            print(jx.dumps(jx.parse(source).evaluate(names), pretty=args.pretty))
    except (jx.JxError, WorkyardError, OSError) as error:
        say(str(error))
        return 1
    return 0
