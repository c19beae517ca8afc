"""Describes what a program can reach through public names, in the form of released/surface.json."""

import inspect
import re


def parameters(function):
    """Each as its name, its kind and its default."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else default(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def default(value):
    return "a function" if inspect.isfunction(value) else repr(value)


def attributes(kind):
    """The parameters of each public method, and None for any other public attribute."""
    names = [*dir(kind), *getattr(kind, "__dataclass_fields__", ())]
    members = {name: getattr(kind, name, None) for name in names if not name.startswith("_")}
    return {
        name: parameters(member) if inspect.isfunction(member) else None
        for name, member in members.items()
    }


def reachable(value, found):
    """Adds the class of every object of ours that `value` leads to, by its name."""
    if isinstance(value, list | tuple):
        for each in value:
            reachable(each, found)
    elif type(value).__module__.startswith("torchbench_native"):
        for name in attributes(found.setdefault(type(value).__name__, type(value))):
            try:
                inside = getattr(value, name)
            except ValueError:  # such as the one summary of a result with several benchmarks
                continue
            if type(inside) is not type(value):
                reachable(inside, found)
    return found


def flags(help_text):
    """Each flag, with the placeholder for its value."""
    lines = (line.strip().partition("  ")[0] for line in re.findall(r"^  -.*", help_text, re.M))
    written = (each.partition(" ") for line in lines for each in line.split(", "))
    return {flag: value for flag, _, value in written if flag.startswith("--")}
