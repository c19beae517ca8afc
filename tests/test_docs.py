import re
from pathlib import Path

import make_reference
import pytest

import torchbench_native
from torchbench_native.results.notice_codes import MEANINGS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_notice_and_public_name_is_documented():
    source = "".join(p.read_text() for p in Path(torchbench_native.__file__).parent.rglob("*.py"))
    codes = set(re.findall(r'(?:Notice|_notice)\(\s*"(\w+)"', source))
    assert len(codes) > 20
    assert codes == MEANINGS.keys()
    # As code, and outside the example: "read" and "count" are in any page as words.
    prose = re.sub(r"```.*?```", "", (ROOT / "docs/python.md").read_text(), flags=re.S)
    described = set(re.findall(r"`(\w+)[(.`]", prose))
    assert set(torchbench_native.__all__) - described == set()
    assert all(callable(getattr(torchbench_native, name)) for name in torchbench_native.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if not anchor:
            continue
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
        assert anchor in [
            re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
        ]


def test_the_reference_is_that_of_the_code():
    assert make_reference.PAGE.read_text() == make_reference.page(), (
        "Run tests/scripts/make_reference.py"
    )
