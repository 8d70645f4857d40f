"""Question text that was written as a web page, as plain text."""

import html
import re
from html.parser import HTMLParser
from urllib.parse import unquote

_BLOCKS = "p div br hr tr li ul ol table pre center blockquote h1 h2 h3 h4 h5 h6".split()  # noqa: SIM905
_INLINE = "a b i u em strong span font code tt small big thead tbody".split()  # noqa: SIM905
_PAGE = ("html", "head", "meta", "body")  # around a whole page that was pasted into a question
_UNSEEN = ("script", "style")
_OPENINGS = {"td": " | ", "th": " | ", "sup": "^(", "sub": "_(", "li": "\n- "}
_KNOWN = {*_BLOCKS, *_INLINE, *_PAGE, *_UNSEEN, *_OPENINGS, "img"}
_MARKUP = re.compile(rf"</({'|'.join(_KNOWN)})>|<br ?/?>|<img [^<>]*src=|&(nbsp|lt|gt|amp|#\d+);", re.I)
# Any other `<` is a sign or a tag that the question is about, and must not open an element.
_OTHER_ANGLE = re.compile(rf"<(?!!--|/?({'|'.join(_KNOWN)})(\s*/?>|\s+[\w-]+\s*=))", re.I)
_FORMULA_IMAGE = re.compile(r"(?:latex|tex)[^?]*\?(.+)", re.I | re.DOTALL)


def plain_text(text: str) -> str:
    """Formulas and table rows are kept. Text with no sign of HTML, and unknown tags, stay as they are."""
    if not _MARKUP.search(text):
        return text.strip()
    reader = _Reader()
    reader.feed(_OTHER_ANGLE.sub("&lt;", text))
    reader.close()
    lines = (" ".join(line.split()) for line in "".join(reader.parts).split("\n"))
    return "\n".join(filter(None, lines))


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.inside: set[str] = set()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.inside.add(tag)
        if tag == "img":
            self.parts.append(_image(dict(attrs)))
        else:
            self.parts.append(_OPENINGS.get(tag) or self._line_break(tag))

    def handle_endtag(self, tag: str) -> None:
        self.inside -= {tag, "td", "th"} if tag in ("tr", "table") else {tag}
        self.parts.append(")" if tag in ("sup", "sub") else self._line_break(tag))

    def handle_data(self, data: str) -> None:
        if self.inside.isdisjoint(_UNSEEN):
            self.parts.append(data if "pre" in self.inside else data.replace("\n", " "))

    def _line_break(self, tag: str) -> str:
        if tag not in _BLOCKS:
            return ""
        return "\n" if tag == "tr" or self.inside.isdisjoint(("td", "th")) else " "


def _image(attributes: dict[str, str | None]) -> str:
    if formula := _FORMULA_IMAGE.search(attributes.get("src") or ""):
        return f" ${' '.join(html.unescape(unquote(formula[1]).replace('&space;', ' ')).split())}$ "
    alt = attributes.get("alt")
    return f" [image: {alt}] " if alt else " [image] "
