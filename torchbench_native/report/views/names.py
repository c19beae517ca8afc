"""Short names for a result's models and files, and its notices as a reader is shown them."""

import re
from collections import Counter
from collections.abc import Iterable

from torchbench_native.results.model import Result
from torchbench_native.results.notices import NOT_SHOWN, Notice
from torchbench_native.text import listed


def _tail(name: str, parts: int) -> str:
    """Shortens the path at the start of a name. A revision or test id after it is kept whole."""
    path, *rest = re.split(r"(@|::|\[| at | in the )", name, maxsplit=1)
    return "/".join(path.rstrip("/").split("/")[-parts:]) + "".join(rest)


def _shortened(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to its shortest path suffix that is unique."""
    left, found, parts = set(filter(None, names)), dict[str, str](), 1
    while left:
        tails = {name: _tail(name, parts) for name in left}
        taken = Counter([*tails.values(), *found.values()])
        found |= {name: tail for name, tail in tails.items() if taken[tail] == 1}
        found |= {name: name for name in left - found.keys() if parts > name.count("/")}
        left, parts = left - found.keys(), parts + 1
    return found


class Names:
    """Shortens the names of models and result files, and merges repeated notices."""

    def __init__(self, result: Result) -> None:
        benchmarks = result.benchmarks
        models = {each.case.model for each in benchmarks if each.case}
        models |= {(each.origin or each).name for each in benchmarks if not each.case}
        models |= {str(each.settings.get("original", "")) for each in benchmarks}
        self._labels = _shortened(each.origin.result for each in benchmarks if each.origin)
        self._short = _shortened(models) | self._labels
        commands = (e for e in benchmarks if e.model.get("format") == "command")  # not paths
        self._short |= {name: name for name in models & {(e.origin or e).name for e in commands}}
        longest_first = sorted(self._short, key=len, reverse=True)
        # Do not match inside a longer path or word, such as a command that the advice quotes.
        self._any = re.compile(
            rf"(?<![\w/.])({'|'.join(map(re.escape, longest_first)) or '$^'})(?![\w/])"
        )

    def short(self, text: str) -> str:
        return self._any.sub(lambda found: self._short.get(found[0], ""), text)

    def _likeness(self, notice: Notice) -> tuple[str, str, str]:
        """Returns a key that is equal for notices that differ only in the model or the result."""
        general = self._any.sub("", notice.message)
        if notice.message.partition(": ")[0] in self._labels:
            general = re.sub(r"[-+]?[\d.,]+", "", general)
        return notice.code, general, notice.advice

    def _subject(self, notice: Notice) -> str:
        names = dict.fromkeys(filter(None, self._any.findall(notice.message)))
        joint = ": " if next(iter(names), "") in self._labels else " with "
        return joint.join(self._short[each] for each in names)

    def notices(self, notices: Iterable[Notice]) -> list[Notice]:
        alike: dict[tuple[str, str, str], list[Notice]] = {}
        for each in (each for each in notices if each.code not in NOT_SHOWN):
            alike.setdefault(self._likeness(each), []).append(each)
        shown = []
        for first, *others in alike.values():
            message, own = self.short(first.message), self._subject(first)
            if more := [each for each in dict.fromkeys(map(self._subject, others)) if each != own]:
                texts = {self._any.sub("", each.message) for each in (first, *others)}
                figures = ", with other figures" if len(texts) > 1 else ""
                message += f" The same goes for {listed(more)}{figures}."
            shown.append(Notice(first.code, message, first.advice))
        return shown


def notices_of(result: Result) -> list[Notice]:
    return Names(result).notices(result.notices) if result.notices else []
