"""A listing's text, piece by piece, without the lines that a terminal or a chat mixed in."""

import codecs
import itertools
import json
import re
from collections import deque
from collections.abc import Iterator

from models.document import InputError, not_text

EXPECTED = "expected the output of `kubectl get ... -o json` or `-o yaml`"
_LONG_LINE = 64 * 1024
# No line of kubectl's JSON or YAML starts like these. A literal newline is found far faster than `^`.
_NOISE = re.compile(
    r"\n(?=[^ ])(?:"
    r"(?P<complaint>(?:error: |Error from server|(?:The connection|Unable to connect) to the server).*)"
    r"|(?P<dump>==== START logs for )"
    r"|(?:Warning: |WARNING: |[IWE]\d{4} \d\d:|No resources found).*"
    r"|```\w* *\r?(?=\n|\Z)"
    r"|\ufeff(?=apiVersion:))"
)


class Text:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.complaints: list[str] = []
        """The errors that kubectl printed, or that the API server gave in place of a list."""
        self.lines = 0
        """How many lines have ended in what `read` has returned."""
        self._pieces = self._cleaned(chunks)
        self._ahead: deque[str] = deque()

    def beginning(self) -> str:
        """Looks past any blank space, and consumes nothing."""
        for piece in self._pieces:
            self._ahead.append(piece)
            if start := piece.lstrip():
                return start
        return ""

    def read(self) -> str:
        """The next piece, which is empty only at the end."""
        piece = self._ahead.popleft() if self._ahead else next(self._pieces, "")
        self.lines += piece.count("\n")
        return piece

    def _cleaned(self, chunks: Iterator[bytes]) -> Iterator[str]:
        """A piece ends just before a newline, unless its last line is too long to be noise."""
        first = next(chunks, b"")
        # The first line gets a newline like all the others, and loses it once it is clean.
        rest, added = "\n", 1
        try:
            for text in codecs.iterdecode(itertools.chain([first], chunks), json.detect_encoding(first)):
                rest += text
                end = rest.rfind("\n")
                if end < 0 or len(rest) - end > _LONG_LINE:
                    end = len(rest)
                if end:
                    piece, rest, added = _NOISE.sub(self._emptied, rest[:end])[added:], rest[end:], 0
                    if piece:
                        yield piece
        except UnicodeDecodeError as error:
            before = self.lines + "".join([*self._ahead, rest[added:]]).count("\n")
            raise not_text(error, before) from None
        if piece := _NOISE.sub(self._emptied, rest)[added:]:
            yield piece

    def _emptied(self, noise: re.Match[str]) -> str:
        """The line stays, so that line numbers in errors are true."""
        if noise["dump"]:
            raise InputError(
                f"is from `kubectl cluster-info dump`, which has no PodDisruptionBudgets; {EXPECTED}"
            )
        if noise["complaint"]:
            self.complaints.append(f"kubectl said: {noise['complaint'].rstrip()[:200]}")
        return "\n"
