"""Find fonts for names in any script. Matplotlib shapes the letters, and sets their direction."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from stages.console import note

FIRST_CHOICE = "DejaVu Sans"  # Matplotlib brings it.
PACKAGES = ("noto_cjk_sans_jp_regular", "manimgx_fonts")  # Of Noto's fonts.


def families(text: str) -> list[str]:
    """Font families that between them can draw the text."""
    found = (_family(letter) for letter in sorted(set(text)) if letter.isprintable())
    return list(dict.fromkeys([FIRST_CHOICE, *found]))


@contextmanager
def quietly() -> Iterator[None]:
    """`families` has already said which letters no font can draw."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@cache
def _family(letter: str) -> str:
    for path in _candidates():
        with suppress(OSError, RuntimeError):  # A font of the machine's may be unreadable.
            if FT2Font(path).get_char_index(ord(letter)):
                return _register(path)
    note(f"No font here has the letter {letter!r}. Install one, and pictures will use it.")
    return FIRST_CHOICE


def _candidates() -> Iterator[str]:
    """Our own fonts come before the machine's, so that pictures are the same everywhere."""
    yield font_manager.findfont(FIRST_CHOICE)
    for spec in filter(None, map(find_spec, PACKAGES)):
        files = Path(str(spec.origin)).parent.glob("*.[ot]tf")
        yield from sorted(str(file) for file in files if "Italic" not in file.name)
    yield from _installed()


@cache
def _installed() -> list[str]:
    return sorted(font_manager.findSystemFonts())


@cache
def _register(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name
