"""The real worker without its workflow cache, so that every workflow task replays the whole history."""

import sys

from temporalio import worker, workflow
from temporalio.exceptions import FailureError


def refuse_local_activity(*arguments, **options):
    """Without a cache, the SDK drops local activities, and their task times out again and again.

    So brief steps take their second way here. The recorded histories replay the first.
    """
    raise FailureError("this worker runs no local activities")


def main():
    start_worker = worker.Worker.__init__

    def start_without_cache(self, *arguments, **options):
        start_worker(self, *arguments, **options | {"max_cached_workflows": 0})

    worker.Worker.__init__ = start_without_cache
    workflow.start_local_activity_method = refuse_local_activity
    sys.argv[1:] = ["worker"]
    from cli.main import main as gpurefit

    gpurefit()


if __name__ == "__main__":
    main()
