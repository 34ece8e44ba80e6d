"""What the pair's page and the cohort's page share."""

import os
import re
from collections.abc import Iterable
from html import escape

from hsganet.runtime.files import StrPath

GENERATOR = '<meta name="generator" content="hsganet">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_ABSOLUTE_DIRECTORY = re.compile(r"""(?<![^\s'"`(])/(?:[^\s/:;][^/:;]*/)+""")
_STYLE = """
:root { color-scheme: dark; }
body { max-width: 68rem; margin: 0 auto; padding: 1rem; background: #15171a; color: #e8eaed;
  font: 15px/1.45 system-ui, sans-serif; }
h1 { margin: 0; font-size: 1.5rem; }
h2 { margin: 1.6rem 0 .2rem; font-size: 1.1rem; }
p, ul { margin: .4rem 0; }
a { color: #9ecbff; }
header { padding: .8rem 1rem; border-radius: .4rem; overflow-wrap: anywhere; }
header.pass { background: #14532d; }
header.fail { background: #7f1d1d; }
table { border-collapse: collapse; margin: .6rem 0; }
th, td { padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #33373d; text-align: left; vertical-align: top; }
td.text { min-width: 8rem; overflow-wrap: anywhere; }
.hint, th { color: #aab0b8; font-weight: normal; }
"""


def remove_directories(text: str, paths: Iterable[StrPath]) -> str:
    """Reduce each of `paths`, and any other absolute path in `text`, to its file name.

    Pages are passed on for review, and directory names can identify patients.
    """
    for path in sorted(map(str, paths), key=len, reverse=True):
        text = text.replace(path, os.path.basename(path))
    return _ABSOLUTE_DIRECTORY.sub("", text)


def document(title: str, style: str, body: str) -> bytes:
    """`title` is text; `style` and `body` are markup, in which the caller has escaped all that came from a user."""
    page = (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">{GENERATOR}\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title><style>{_STYLE}{style}</style></head>\n<body>\n{body}\n</body></html>\n"
    )
    return page.encode(errors="backslashreplace")
