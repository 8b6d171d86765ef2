"""Lists of hosts, as Slurm folds them."""

import pytest

from fabriclog.schemas.hostlists import hostlist


@pytest.mark.parametrize(
    ("names", "shown", "folded"),
    [
        ([f"gpu{n:03}" for n in range(1, 129)], None, "gpu[001-128]"),
        (["n9", "n10", "n12", "login", "n9"], None, "login,n[9-10,12]"),
        (["n9", "n010", "n"], None, "n,n[9,010]"),
        (["r1.example", "r2.example", "solo7"], None, "r[1-2].example,solo7"),
        (["a1", "a3", "a4", "a6", "b1"], 2, "a[1,3-4] and 2 more"),
        ([], 2, ""),
    ],
)
def test_hostlist(names, shown, folded):
    assert hostlist(names, shown) == folded
