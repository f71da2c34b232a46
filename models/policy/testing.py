"""When benchmarks run without a person asking."""

from typing import Annotated

from pydantic import Field

from models.values import BenchmarkName, Input, LabelKey, Labels, SomeShare, Timeout

Names = Annotated[list[BenchmarkName], Field(max_length=4)]


class ScheduledTest(Input):
    benchmarks: Annotated[Names, Field(min_length=1)]
    """Names from the policy's `benchmarks`."""
    every: Timeout
    """From one start to the next. A test that still runs is not started again."""
    node_selector: Labels = {}
    """Labels of the nodes to test, whenever they are idle."""
    max_unavailable: SomeShare | None = None
    """How many it may take at once, within the budget."""
    deadline: Timeout | None = None
    """How long it waits for busy nodes to become idle. Without one, it leaves them out."""


class TestingPolicy(Input):
    new_nodes: Names = []
    """Benchmarks of one node that a node must pass when it joins, before it takes work."""
    repaired_nodes: Names = []
    """The same, after a repair and when a quarantined node is released."""
    levels: list[LabelKey] = []
    """Node labels that name switches, for choosing pairs. Racks, zones and budget levels count anyway."""
    schedules: dict[BenchmarkName, ScheduledTest] = {}
    """Tests that repeat. Each runs as a rollout named `scheduled-` and its key."""
