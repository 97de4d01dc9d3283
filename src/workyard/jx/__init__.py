"""The JX language, JSON with expressions, for workflows and catalog filters alike.

    wanted = jx.parse('type == "wq_master" and like(project, "^scan")', limits=jx.FILTER)
    records = [record for record in records if wanted.matches(record)]

Values are those of `json.loads`. A result may share parts with the expression or its names: do not alter it.
"""

from workyard.jx.errors import Ambiguous, EvaluationError, JxError, LimitExceeded, ParseError
from workyard.jx.expression import Expression, parse
from workyard.jx.limits import DOCUMENT, FILTER, Limits
from workyard.jx.parser import parse_data
from workyard.jx.patterns import compile_pattern
from workyard.jx.source import SourceText
from workyard.jx.values import Located, dumps, type_name

__all__ = [
    "DOCUMENT",
    "FILTER",
    "Ambiguous",
    "EvaluationError",
    "Expression",
    "JxError",
    "LimitExceeded",
    "Limits",
    "Located",
    "ParseError",
    "SourceText",
    "compile_pattern",
    "dumps",
    "parse",
    "parse_data",
    "type_name",
]
