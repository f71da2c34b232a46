"""The real worker without its workflow cache, so that every workflow task replays the whole history."""

import sys

from temporalio import worker


def main():
    start_worker = worker.Worker.__init__

    def start_without_cache(self, *arguments, **options):
        start_worker(self, *arguments, **options | {"max_cached_workflows": 0})

    worker.Worker.__init__ = start_without_cache
    sys.argv[1:] = ["worker"]
    from cli.main import main as gpurefit

    gpurefit()


if __name__ == "__main__":
    main()
