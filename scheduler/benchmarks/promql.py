"""How far into the past a PromQL expression reads."""

import re
from datetime import timedelta
from functools import lru_cache

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31536000, "": 1}
_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|[smhdwy]|)")
# A label's pattern may look like a range.
_NOT_CODE = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|#[^\n]*""")
_TOKEN = re.compile(r"[()]|\[([^\]:]*)[^\]]*\]|\b(?i:offset)\s+([0-9][0-9a-z.]*)")
_LONGEST = 10 * _SECONDS["y"]


@lru_cache(maxsize=64)
def lookback(expr: str) -> timedelta:
    """A range or an offset adds to what it follows. Of terms that stand side by side, the longest counts."""
    code, after = _NOT_CODE.sub('""', expr), 0
    longest, latest = [0.0], 0.0
    for token in _TOKEN.finditer(code):
        if code[after : token.start()].strip() or token[0] == "(":
            latest = 0
        if token[0] == "(":
            longest.append(0)
        elif token[0] == ")":
            latest = longest.pop() if len(longest) > 1 else 0
        else:
            parts = _PART.findall(token[1] or token[2] or "")
            latest += sum(float(number) * _SECONDS[unit] for number, unit in parts)
        longest[-1], after = max(longest[-1], latest), token.end()
    return timedelta(seconds=min(max(longest), _LONGEST))
