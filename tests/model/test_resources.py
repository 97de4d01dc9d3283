import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workyard.model.resources import Allocation, Request, Resources, combine, larger

amounts = st.dictionaries(
    st.sampled_from(["cores", "fpga", "port"]), st.integers(1, 40_000).map(lambda units: units / 10_000)
).map(Resources.of)


def test_ten_tenths_make_exactly_one():
    one, tenth = Resources.of({"cores": 1, "fpga": 1}), Resources.of({"cores": 0.1, "fpga": 0.1})
    assert tenth.count_in(one) == 10 and tenth.scaled(10) == combine(sum, [tenth] * 10) == one
    for _ in range(10):
        one = one.minus(tenth)
    assert one == Resources()


@given(amounts.filter(str), amounts)
def test_as_many_fit_as_are_counted_and_no_more(task, node):
    number = task.count_in(node)
    assert task.scaled(number).fits(node) and not task.scaled(number + 1).fits(node)
    assert combine(sum, [node.minus(task, number), task.scaled(number)]) == node


def test_a_request_tells_zero_from_unstated():
    request = Request.of({"cores": 0, "fpga": 2}).filled(Request(4, 100))
    assert request.amounts == {"cores": 0, "memory": 100, "fpga": 2}
    assert str(larger(request, Resources(gpus=1))) == "100 MB of memory, 1 GPU, 2 fpga"


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([2, 100, 200, 1], Resources(2, 100, 200, 1)),
        ([None, 100, None, 0], Request(memory_mb=100, gpus=0)),
        ([2, 100, 200, 1, 300, 400], Allocation(2, 100, 200, 1, memory_limit_mb=300, disk_limit_mb=400)),
    ],
)
def test_what_was_stored_without_names_is_read_and_names_survive_the_wire(stored, expected):
    kind = type(expected)
    assert msgspec.convert(stored, kind) == expected
    named = kind.of({"cores": 0.5, "fpga": 2})
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(named), type=kind) == named


@pytest.mark.parametrize("amount", [float("nan"), float("inf"), -0.5])
def test_a_peer_cannot_send_an_amount_that_is_no_number(amount):
    with pytest.raises(msgspec.ValidationError):
        msgspec.msgpack.decode(msgspec.msgpack.encode([amount]), type=Resources)
