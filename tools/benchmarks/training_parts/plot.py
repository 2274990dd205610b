"""Draws each figure as a bar, to a scale on which all bounds line up."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from targets import Target

LABEL_WIDTH = 350
BOUND_WIDTH = 220
MARGIN = 170
ROW = 24
MET, MISSED = "#2a6f97", "#c1440e"


def add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> None:
    values = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    SubElement(parent, tag, values).text = text


def as_svg(targets: Sequence[Target]) -> str:
    lengths = [round(BOUND_WIDTH * target.figure / target.bound) for target in targets]
    bound = LABEL_WIDTH + BOUND_WIDTH
    width = LABEL_WIDTH + max(BOUND_WIDTH, *lengths) + MARGIN
    height = ROW * (len(targets) + 2)
    svg = Element("svg", {"font-family": "sans-serif", "font-size": "13"})
    svg.attrib |= {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {width} {height}"}
    add(svg, "title", "Each measured figure beside its target")
    add(svg, "rect", width=width, height=height, fill="white")
    for row, (target, length) in enumerate(zip(targets, lengths, strict=True), start=1):
        what, figure, goal, verdict = target.cells()
        top = ROW * row + 4
        add(svg, "text", what, x=LABEL_WIDTH - 8, y=top + 13, text_anchor="end")
        colour = MET if target.met else MISSED
        add(svg, "rect", x=LABEL_WIDTH, y=top, width=length, height=ROW - 7, fill=colour)
        end = max(LABEL_WIDTH + length, bound) + 6
        add(svg, "text", f"{figure} ({goal}, {verdict.lower()})", x=end, y=top + 13)
    add(svg, "text", "target", x=bound, y=ROW - 8, text_anchor="middle")
    add(svg, "line", x1=bound, x2=bound, y1=ROW - 2, y2=height - ROW + 4, stroke="black")
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"
