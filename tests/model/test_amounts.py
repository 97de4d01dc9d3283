import re
from fractions import Fraction
from pathlib import Path

import pytest

from workyard.cli.main import main
from workyard.model.amounts import parse_amount, parse_named, parse_offered, worker_flags
from workyard.model.errors import BadInput


def test_fractions_are_cut_to_four_places():
    given = [0.57, "0.25", ".5", 1 / 3, Fraction(2, 3), "2.0", " 3 "]
    assert str([parse_amount("cores", each) for each in given]) == "[0.57, 0.25, 0.5, 0.3333, 0.6666, 2, 3]"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("fpga", "'fpga' needs a name and an amount"),
        ("fpga=", "fpga must be a number"),
        ("fpga=1,2", "fpga must be a number"),
        ({"fpga": float("nan")}, "fpga must be a number"),
        ({"fpga": -1}, "fpga must be a number"),
        ({"fpga": True}, "fpga must be a number"),
        ({"fpga": 10**400}, "fpga must be a number"),
        ({"fpga": 1e-9}, "is too small"),
        ({"a b": 1}, "cannot name a resource"),
        ({"GPUS": 1}, "use --gpus"),
        (["a-b=1", "A_B=2"], "gives a_b twice"),
        (5, "needs a name and an amount"),
    ],
)
def test_a_bad_request_gets_one_message(given, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        parse_named(given, "resources")


def test_items_reach_a_worker_as_they_were_given():
    offered = parse_offered({"fpga": 1.5, "port": range(1, 3), "dev": ["/dev/a b"]}, "resources")
    assert offered == ({"fpga": 1.5, "port": 2, "dev": 1}, {"port": ("1", "2"), "dev": ("/dev/a b",)})
    assert parse_offered([flag.removeprefix("--resource=") for flag in worker_flags(*offered)], "") == offered


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("worker x --resource port=1,1", "must all differ"),
        ("worker x --resource port=1,,2", "none may be empty"),
        ("worker x --resource dev=/dev/a", "for just one, dev=A,"),
        ("worker x --gpus 0.5", "--gpus must be a whole number"),
        ("run --gpus 1.5 true ::: a", "a fraction of a GPU lies on one device"),
        ("run --memory {} true ::: 1G lots", "task 2: memory 'lots' is not a size"),
        ("run --pool-resource db=0 true ::: a", "no task that needs it could run"),
        ("run --to x --pool-resource db=1 true ::: a", "--pool-resource sets up a manager"),
        ("run --name x --local-resource db=1 true ::: a", "needs a worker on this machine"),
        ("flow --check half.mf", "half.mf:2"),
        ("flow --check typo.json", 'write "gpus"'),
    ],
)
def test_a_bad_flag_stops_the_command_before_it_starts(words, message, capfd):
    Path("half.mf").write_text("GPUS=1.5\no:\n\ttouch o\n")
    Path("typo.json").write_text('{"rules": [{"command": "true", "resources": {"gpu": 1}}]}')
    assert main(words.split()) and message in capfd.readouterr().err
    assert not Path(".workyard").exists()
