import time

import pytest
from layered import Calls, ones
from torch import nn

from torchbench_native import UsageError
from torchbench_native.compat.torchprof import Profile


def model():
    act = nn.ReLU()
    nap = Calls(lambda x: time.sleep(0.002) or x)
    return nn.Sequential(nn.Sequential(nn.Linear(4, 250), act), nap, Calls(lambda x: act(x)))


def test_raw_has_an_item_for_each_call_of_each_leaf():
    net, began = model(), time.perf_counter()
    with Profile(net) as prof:
        net(ones(1, 4)), prof(ones(1, 4))
    took = 1e6 * (time.perf_counter() - began)
    traces, events = prof.raw()
    assert [(t.path[1:], t.leaf) for t in traces][:3] == [
        ((), False),
        (("0",), False),
        (("0", "0"), True),
    ]
    assert traces[2].module is net[0][0] and traces[0].path == ("Sequential",)
    assert [len(events[t.path]) for t in traces] == [0, 0, 2, 4, 2, 2]
    assert all(call.self_cpu_time_total >= 2000 for call in events["Sequential", "1"])
    assert (
        sum(call.self_cpu_time_total for path in list(events)[:3] for call in events[path]) < took
    )
    # aten::addmm lies inside aten::linear, and must not be counted again.
    first = events["Sequential", "0", "0"][0]
    assert [event.name for event in first] == ["aten::linear"]
    assert 0 < first[0].self_cpu_time_total <= first.self_cpu_time_total


def test_the_table_with_paths_events_and_memory():
    net = model()
    with Profile(net, profile_memory=True, paths=[("Sequential", "0")]) as prof:
        assert str(prof) == "<unfinished torchprof.profile>"
        net(ones(1, 4))
    assert list(prof.raw()[1]) == [("Sequential", "0")]
    rows = [line.split() for line in prof.display(show_events=True).splitlines()]
    # The shared ReLU's row is below this one, so both of its outputs are allocated here.
    assert rows[2][0] == "0" and rows[2][3:] == ["1", "3.00", "kB", "2.00", "kB"]
    assert [row[0] for row in rows[3:5]] == ["aten::linear", "aten::relu"] and rows[-1] == ["2"]


def test_disabled_unused_and_mistyped():
    net = model()
    with Profile(net, enabled=False) as disabled, Profile(net) as unused:
        pass
    assert disabled.raw() is None and str(unused).split()[-1] == "2"
    with pytest.raises(UsageError, match="no module at"):
        Profile(net, paths=[("0",)])
