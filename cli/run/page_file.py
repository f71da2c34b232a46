"""Writes what `--html` asks for."""

from dataclasses import replace
from pathlib import Path

from cli.views.page import Page, render
from cli.views.text import note
from models.document import InputError


def write_page(path: Path, page: Page, unseen: list[str]) -> None:
    """`unseen` goes on the page too: whoever is sent it does not get standard error."""
    if str(path) == "-":
        raise InputError("--html: name a file; standard output carries the result")
    try:
        path.write_text(render(replace(page, warnings=unseen + page.warnings)), encoding="utf-8")
    except OSError as error:
        raise InputError(f"--html: {path}: {error.strerror}") from None
    note(f"Wrote {path}")
