"""The real worker, in which every activity loses its first reply and comes back later as a zombie.

Before each activity of a workflow, and a while after each, all its earlier ones are run again.
"""

import asyncio
import contextvars
import sys
from collections import defaultdict

from temporalio import activity, worker

ZOMBIE_SECONDS = 3
calls = defaultdict(list)
haunting = set()


class Saboteur(worker.Interceptor):
    def intercept_activity(self, next):
        return Sabotage(next)


class Sabotage(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input):
        info = activity.info()
        earlier = calls[info.workflow_id]
        raise_zombies(earlier[-12:], after=0)
        result = await super().execute_activity(input)
        if info.attempt > 1:
            earlier.append((contextvars.copy_context(), input))
            raise_zombies(earlier[-12:], after=0.5)
            return result
        # One write, because print writes the line's end apart and the log's thread can get in between.
        sys.stdout.write(f"\nsabotaged {info.activity_type}\n")
        raise ConnectionError("the reply was lost")


def raise_zombies(dead, after):
    async def haunt(input):
        await asyncio.sleep(after)
        await asyncio.wait_for(input.fn(*input.args), ZOMBIE_SECONDS)

    for context, input in dead:
        task = asyncio.create_task(haunt(input), context=context.copy())
        haunting.add(task)
        # Nobody hears how a zombie ends.
        task.add_done_callback(lambda task: (haunting.discard(task), task.cancelled() or task.exception()))


def main():
    start_worker = worker.Worker.__init__

    def start_sabotaged(self, *arguments, interceptors=(), **options):
        start_worker(self, *arguments, interceptors=[Saboteur(), *interceptors], **options)

    worker.Worker.__init__ = start_sabotaged
    sys.argv[1:] = ["worker"]
    from cli.main import main as gpurefit

    gpurefit()


if __name__ == "__main__":
    main()
