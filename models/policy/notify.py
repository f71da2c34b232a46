"""Whom to tell."""

from typing import Literal, get_args

from models.values import Duration, Input, Name, NodeName, PageUrl, Text, Timeout, parse_duration

_FirstTopic = Literal["approval", "quarantine", "breaker", "upgrade-paused", "upgrade-done"]
Topic = Literal[_FirstTopic, "request-failed", "repaired", "workload"]
FIRST_TOPICS: tuple[Topic, ...] = get_args(_FirstTopic)
"""Those that release 0.1.0 knows."""


class Webhook(Input):
    secret: NodeName
    """A Secret in gpurefit's namespace that holds the URL."""
    key: Name = "url"
    """The URL's key in that Secret."""
    format: Literal["json", "slack"] = "json"
    """`slack` is the form that Slack's incoming webhooks take."""
    topics: list[Topic] = [*FIRST_TOPICS, "request-failed"]
    """What it is told of. `repaired` and `workload` are frequent, so only a webhook that lists them hears."""


class NotifyPolicy(Input):
    webhooks: list[Webhook] = []
    """Each is called once for each occasion. Events are left in any case."""
    page_url: PageUrl = "http://127.0.0.1:8470"
    """Where people open `gpurefit ui`. Each message links to its page there."""
    give_up_after: Timeout = parse_duration("1h")
    """How long a webhook that fails is tried again."""
    group_by: list[Text] = [
        "rack",
        "*[./-]rack",
        "nvidia.com/gpu.clique",
        "network.topology.nvidia.com/leaf",
        "topology.k8s.aws/network-node-layer-3",
        "cloud.google.com/gce-topology-subblock",
        "oci.oraclecloud.com/rdma.local_block_id",
    ]
    """Patterns of the node labels that name a rack or a switch. Faults that share one are told together."""
    group_within: Duration = parse_duration("5m")
    """How close in time such faults must begin, and the longest that news waits for a neighbour's repair."""
