"""What a reader sees of an HTML page: a line for each block of text."""

from html.parser import HTMLParser

_UNSEEN = ("script", "style")
_BLOCKS = ("p", "h2", "li", "tr", "div", "summary", "title", "section", "figure")


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.text, self._seen = "", True

    def handle_starttag(self, tag, attributes):
        self._seen = tag not in _UNSEEN
        self.text += "\n" if tag in _BLOCKS else " "
        if tag == "section":
            self.text += "[section]"

    def handle_endtag(self, tag):
        self._seen = True

    def handle_data(self, data):
        if self._seen:
            self.text += data.replace("\n", " ")


def visible_text(page):
    reader = _Reader()
    reader.feed(page)
    lines = (" ".join(line.split()) for line in reader.text.splitlines())
    return "".join(f"{line}\n" for line in lines if line)
