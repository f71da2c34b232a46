"""What every command needs: its input files, its cluster, and one line for each error."""

import asyncio
import errno
import functools
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn, ParamSpec, TypeVar

import typer
from pydantic import BaseModel

from cli.failure import Failure as Failure
from cli.options import Global
from cli.views.text import note, printable
from models.document import MAX_BYTES, InputError, read_document

# The API client takes long to import, and a command that reads a snapshot never needs it.
if TYPE_CHECKING:
    from kube.cluster import Cluster

Arguments = ParamSpec("Arguments")
Model = TypeVar("Model", bound=BaseModel)


def command(
    body: Callable[Arguments, Coroutine[Any, Any, None]],
    new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None,
) -> Callable[Arguments, None]:
    @functools.wraps(body)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            with asyncio.Runner(loop_factory=new_loop) as runner:
                runner.run(body(*args, **kwargs))
        except Exception as error:
            _explain(error)

    return run


def _explain(error: Exception) -> NoReturn:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MemoryError):
        # Its frames hold what filled the memory, and printing needs some of that back.
        error.__traceback__ = error.__context__ = None
        error = Failure("out of memory; give the command more, or a snapshot with fewer objects")
    if isinstance(error, InputError | Failure):
        code = 2 if isinstance(error, InputError) else 1
    else:
        from kube.api import KubeError

        if not isinstance(error, KubeError):
            raise error
        code = 2 if error.status in (0, 401) else 1
    typer.echo(f"error: {printable(str(error))}", err=True)
    raise typer.Exit(code)


def opened(path: Path) -> BinaryIO:
    if str(path) != "-":
        return path.open("rb")
    if sys.stdin is None:
        raise OSError(errno.EBADF, "the standard input is closed")
    if sys.stdin.closed:
        raise OSError(errno.EBADF, "only one file of a command can be the standard input")
    return sys.stdin.buffer


def read_bytes(path: Path, most: int = -1) -> bytes:
    try:
        with opened(path) as file:
            return file.read(most)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_file(model: type[Model], path: Path) -> Model:
    return parse_file(model, path, read_bytes(path, MAX_BYTES + 1))


def parse_file(model: type[Model], path: Path, content: bytes) -> Model:
    try:
        return read_document(model, content, lambda warning: note(f"warning: {path}: {warning}"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@asynccontextmanager
async def open_cluster(name: str, *, fleet: bool = True) -> AsyncIterator["Cluster"]:
    """A loaded cache that is kept current. `name` is the command, for the audit log.

    Without `fleet`, it has only the policy and the ledger.
    """
    from kube.cluster import connect
    from models.cluster.base import ConfigMap

    async with connect(name, Global.context, () if fleet else [ConfigMap]) as cluster, cluster.following():
        yield cluster
