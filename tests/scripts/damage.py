"""500 seeded damaged files through the `load` command: each exit must come with its cause."""

import contextlib
import io
import multiprocessing
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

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


def attempt(folder: Path, seed: int) -> tuple[int, bool]:
    """The exit status, and whether it came with its cause."""
    name, copy = NAMES[seed % len(NAMES)], folder / f"damaged{seed}"
    copy.write_bytes(damaged((folder / name).read_bytes(), random.Random(seed)))
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        status = command(["load", str(copy), "--iter", "2", "--timeout", "30"])
    copy.unlink()
    last = (err.getvalue().splitlines() or [""])[-1]
    explained = status == 0 or (
        status in (2, 3) and last.startswith("error: ") and str(copy) in last
    )
    if not explained:
        print(f"  seed {seed}, {name}: status {status}: {last}")
    return status, explained


def main(folder: Path) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
    import zoo

    for name in NAMES:
        zoo.MAKERS[name](str(folder / name))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        outcomes = list(pool.map(partial(attempt, folder), range(COPIES)))
    statuses = Counter(status for status, _ in outcomes)
    unexplained = sum(not explained for _, explained in outcomes)
    counts = ", ".join(
        f"{count} with status {status}" for status, count in sorted(statuses.items())
    )
    print(f"{COPIES} damaged files: {counts}. Unexplained exits: {unexplained}.")
    sys.exit(bool(unexplained))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
