"""How a state is drawn on a page."""

from dataclasses import dataclass
from typing import Literal

Tone = Literal["good", "calm", "busy", "bad", "absent", "odd"]


@dataclass(frozen=True, order=True)
class Look:
    """Each tone has a border or a pattern of its own, and each look a glyph, so colour is never needed."""

    tone: Tone
    glyph: str
    meaning: str
