"""Which ends of a node's claim are news, and where a message links to."""

import pytest

from activities.notify import slack_form
from models.document import InputError, read_document
from models.history import HistoryEntry, write_history
from models.ledger import Ledger
from models.policy import Policy
from models.repair import NotificationSpec
from models.upgrade import UpgradeRecord
from scheduler.reports.notifications import link_to, outcome_occasions
from tests.builders import NOW, node, parse
from tests.scheduler.scenes import HOUR, spec


@pytest.mark.parametrize(
    ("purpose", "outcome", "fields", "topics"),
    [
        ("repair", "repaired", {"faulted_at": NOW - HOUR}, ["repaired"]),
        ("repair", "repaired", {}, []),
        ("repair", "given-back", {"faulted_at": NOW}, []),
        ("repair", "given-back", {}, ["request-failed"]),
        ("maintenance", "given-back", {}, ["request-failed"]),
        ("maintenance", "rebooted", {}, []),
        ("maintenance", "quarantined", {}, []),
        ("upgrade", "rolled-back", {}, ["request-failed"]),
        ("upgrade", "rolled-back", {"attempt": "1"}, []),
    ],
)
def test_which_outcomes_are_news(purpose, outcome, fields, topics):
    entry = HistoryEntry(token="t", owner="o", purpose=purpose, outcome=outcome, since=NOW, at=NOW, **fields)
    ended = parse(node("a", annotations={"gpurefit/history": write_history([entry])}))
    assert [each.notification.topic for each in outcome_occasions(ended)] == topics


@pytest.mark.parametrize(
    ("topic", "subject", "path"),
    [
        ("quarantine", "gpu-1", "/nodes/gpu-1"),
        ("quarantine", "example.com/rack=r1", "/"),
        ("quarantine", "a|b>", "/nodes/a%7Cb%3E"),
        ("breaker", "", "/"),
        ("approval", "gpu-1", "/nodes/gpu-1"),
        ("approval", "q1", "/rollouts/q1"),
        ("upgrade-done", "q0", "/rollouts/q0"),
    ],
)
def test_a_message_links_to_what_it_is_about(topic, subject, path):
    ledger = Ledger().with_upgrade(UpgradeRecord(spec=spec(), started_at=NOW))
    notification = NotificationSpec(topic=topic, subject=subject, message="m", at=NOW)
    assert link_to(Policy(), ledger, notification) == f"http://127.0.0.1:8470{path}"


def test_only_our_own_link_is_markup_in_slack():
    notification = NotificationSpec(topic="breaker", subject="", message="<!channel> & 'x'", at=NOW)
    text = "gpurefit on prod: &lt;!channel&gt; &amp; 'x' <https://a/|Open>"
    assert slack_form(notification, "prod", "https://a/") == {"text": text}


@pytest.mark.parametrize(
    "url", ["fleet.example", "javascript:x", "https://u:p@a", "https://a|b", "https://a?b"]
)
def test_the_page_needs_a_plain_url(url):
    with pytest.raises(InputError, match=r"pageUrl.*http"):
        read_document(Policy, f"notify: {{pageUrl: '{url}'}}")
