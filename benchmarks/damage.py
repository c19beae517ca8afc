"""500 seeded damaged files through the `load` command: each exit must come with its cause."""

import contextlib
import io
import random
import sys
from collections import Counter
from pathlib import Path

from benchmarks.common import report
from torchbench_native.cli.main import main as command

COPIES = 500
NAMES = (
    *("traced.pt", "lite.ptl", "flat.ff", "export.pt2", "aoti.pt2"),
    *("state.pth", "legacy.pth", "weights.safetensors"),
)


def damaged(content: bytes, chance: random.Random) -> bytes:
    data, at = bytearray(content), chance.randrange(len(content))
    kind = chance.choice(["cut", "flip", "zero", "insert", "scatter"])
    if kind == "cut":
        del data[at:]
    elif kind == "flip":
        data[at] ^= 1 << chance.randrange(8)
    elif kind == "zero":
        data[at : at + 512] = bytes(len(data[at : at + 512]))
    elif kind == "insert":
        data[at:at] = chance.randbytes(chance.randint(1, 64))
    else:
        for _ in range(20):
            data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data)


def main(folder: Path) -> None:
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    import zoo

    for name in NAMES:
        zoo.MAKERS[name](str(folder / name))
    statuses: Counter[int] = Counter()
    unexplained = 0
    for seed in range(COPIES):
        name, copy = NAMES[seed % len(NAMES)], folder / "damaged"
        copy.write_bytes(damaged((folder / name).read_bytes(), random.Random(seed)))
        with (
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            status = command(["load", str(copy), "--iter", "2", "--timeout", "30"])
        statuses[status] += 1
        last = (err.getvalue().splitlines() or [""])[-1]
        if status != 0 and not (
            status in (2, 3) and last.startswith("error: ") and str(copy) in last
        ):
            unexplained += 1
            print(f"  seed {seed}, {name}: status {status}: {last}")
    counts = ", ".join(
        f"{count} with status {status}" for status, count in sorted(statuses.items())
    )
    report(
        f"{COPIES} damaged files", f"{unexplained} unexplained ({counts})", "0", unexplained == 0
    )
