"""Build markup as an element tree, so that users' text is always escaped."""

from base64 import b64encode
from hashlib import sha256
from xml.etree.ElementTree import Element, tostring

from writeskew.text_format import escape_lines, escape_text


def create_element(tag: str, /, *content: Element | str, **attributes: str | float) -> Element:
    """Return an element whose `content` is either child elements or one text.

    In `attributes`, `class_` stands for class, and `data_seq` for data-seq.
    """
    element = Element(tag)
    for name, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else escape_text(str(value))
        element.set(name.rstrip("_").replace("_", "-"), text)
    for child in content:
        if isinstance(child, str):
            element.text = escape_text(child)  # XML cannot represent a control character.
        else:
            element.append(child)
    return element


def create_preformatted(text: str, css_class: str = "") -> Element:
    """Return a `pre` element that keeps the line breaks and tabs of `text`."""
    element = create_element("pre", class_=css_class)
    element.text = escape_lines(text)
    return element


def format_html_page(title: str, head: list[Element], body: list[Element]) -> str:
    """Return an HTML document with `title`, and with the given children of `head` and `body`."""
    metadata = (
        create_element("meta", charset="utf-8"),
        create_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        create_element("title", f"writeskew: {title}"),
    )
    sections = create_element("head", *metadata, *head), create_element("body", *body)
    page = create_element("html", *sections, lang="en")
    return "<!doctype html>" + tostring(page, "unicode", method="html")


def compute_policy_hash(text: str) -> str:
    """Return the Content-Security-Policy source that allows an inline style or script `text`."""
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
