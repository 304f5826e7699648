"""The lines that people put in a requirements file for a reader, and that pip cannot install."""

import re

MACHINES = ("python", "cuda", "cudnn", "cudatoolkit")
"""What such lines say the machine had."""
ROW = re.compile(
    r"(?P<bullet>[-*] ++)?(?P<name>[A-Za-z][\w.-]*+)"
    r"(?:(?P<between> *+==? *+|:?\s++)v?(?P<version>\d[\w.+]*+)(?:\s++[\w/].*)?)?"
)
"""A row of `pip list` or `conda list`, an item of a list, or a spec of conda's."""
_OTHER = re.compile(
    r"(?:[$!%] ?)?(?:sudo +)?(?:(?:pip|python)[\d.]*|conda|mamba|source|cd|git|apt|apt-get|export)"
    r" +(?:-\w +)?[\w./].*|Package +Version.*|-{3}[- ]*"
    rf"|(?i:{'|'.join(MACHINES)}) *[<>=~]=? *\d(?![\w.]*+=).*"
)
_SENTENCE = re.compile(
    r"(?i)(?=.*\s(?:the|for|with|and|or|is|are|to|on|of|install|below)\s)[a-z]++,? +[a-z][^=<>]*"
    r"|[a-z][\w ]*+:"
)


def is_remark(text: str) -> bool:
    """Whether a line, without its comment, is prose, a command, the machine or such a row."""
    row = ROW.fullmatch(text)
    is_row = row and (row["bullet"] or (row["version"] and "==" not in row["between"]))
    return bool(is_row or _OTHER.fullmatch(text) or _SENTENCE.fullmatch(text))
