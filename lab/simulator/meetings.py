"""Where the pods of one Job wait for each other, as the ranks of a collective do."""

import asyncio
from typing import Generic, TypeVar

Member = TypeVar("Member")


class Meetings(Generic[Member]):
    def __init__(self) -> None:
        self._open: dict[str, tuple[list[Member], asyncio.Event]] = {}

    async def join(self, job: str, member: Member, size: int) -> list[Member]:
        """Returns all the members, once that many are there."""
        members, complete = self._open.setdefault(job, ([], asyncio.Event()))
        members.append(member)
        if len(members) >= size:
            del self._open[job]
            complete.set()
        try:
            await complete.wait()
        finally:
            if not complete.is_set():
                members.remove(member)
                if not members:
                    del self._open[job]
        return members
