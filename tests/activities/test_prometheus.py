"""What a query brings back from a real Prometheus, and from the gateways that may stand before one."""

import asyncio
import json
import time
from base64 import b64encode
from pathlib import Path

import pytest

from activities.rollout.prometheus import ask
from kube.api import KubeError
from models.document import read_document
from models.policy import Policy
from models.policy.soak import Prometheus, SoakQuery
from tests.harness.outside import free_port
from tests.harness.prometheus import Monitoring, needs_prometheus, serving

CLOCK = "DCGM_FI_DEV_SM_CLOCK"
EMPTY = {"data": {"resultType": "vector", "result": []}}


class Secrets:
    def __init__(self, values):
        self._values = values

    async def get(self, _):
        if isinstance(self._values, Exception):
            raise self._values
        return {"data": {key: b64encode(value.encode()) for key, value in self._values.items()}}


def answer(url, secret=None, expr=CLOCK, **settings):
    server = Prometheus(url=url, secret=None if secret is None else "login", **settings)
    return asyncio.run(ask(Secrets(secret), server, {"q": SoakQuery(expr=expr, better="higher")}))["q"]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    monitoring = Monitoring(tmp_path_factory.mktemp("prometheus"), "open sesame")
    monitoring.clocks = {"a": [1400, "NaN"], "b": ["+Inf", "-Inf"]}
    with monitoring.running():
        deadline = time.monotonic() + 60
        while not (found := answer(monitoring.url, monitoring.secret)) or isinstance(found, str):
            assert time.monotonic() < deadline, found
            time.sleep(0.2)
        yield monitoring


@needs_prometheus
def test_each_series_comes_with_its_label(real):
    found = sorted(f"{host} {value}" for host, value in answer(real.url, real.secret))
    assert found == ["a 1400.0", "a nan", "b -inf", "b inf"]
    assert answer(real.url, real.secret, "no_such_metric") == []
    assert answer(real.url, real.secret, "vector(1)") == [("", 1)]


@needs_prometheus
def test_prometheus_accepts_the_manuals_queries(real):
    page = (Path(__file__).parents[2] / "docs/soak.md").read_text()
    queries = read_document(Policy, page.split("```yaml")[1].split("```")[0]).soak.queries
    assert [answer(real.url, real.secret, query.expr) for query in queries.values()] == [[], []]


@needs_prometheus
@pytest.mark.parametrize(
    ("secret", "expr", "cause"),
    [
        ({}, "rate(x[5m)", 'answered 400: invalid parameter "query": 1:10: parse error'),
        ({}, f"{CLOCK} + on (job) {CLOCK}", "answered 422: found duplicate series"),
        ({}, f"{CLOCK}[1m]", "not an instant vector"),
        ({}, "1", "not an instant vector"),
        ({"password": "wrong"}, CLOCK, "answered 401"),
        ({"ca.crt": ""}, CLOCK, "certificate is not trusted"),
    ],
)
def test_what_prometheus_refuses(real, secret, expr, cause):
    assert cause in answer(real.url, real.secret | secret, expr)


@pytest.mark.parametrize(
    ("secret", "cause"),
    [
        ({}, "Secret login is missing, or lacks"),
        ({"username": "sre", "ca.crt": ""}, "Secret login is missing, or lacks"),
        ({"token": "one\ntwo"}, "not one line"),
        ({"ca.crt": "rubbish"}, "not a PEM certificate"),
        (KubeError(403, "forbidden"), "Secret login cannot be read (status 403)"),
        (None, "does not answer (ClientConnectorError)"),
    ],
)
def test_what_stops_the_asking(secret, cause):
    assert cause in answer(f"http://127.0.0.1:{free_port()}", secret)


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, EMPTY | {"warnings": ["PromQL info: metric might not be a counter"]}, []),
        (200, EMPTY | {"warnings": ["a store is down"]}, "only part of the answer: a store is down"),
        (200, "<html>Please log in</html>", "not an instant vector"),
        (200, EMPTY | {"padding": "x" * (9 << 20)}, "larger than 8 MiB, so aggregate it by Hostname"),
        (302, EMPTY, "answered 302"),
        (403, {"error": "Bearer t0ken may not\n\x1b[2J" + "x" * 999}, "403: Bearer *** may not \ufffd[2Jxx"),
    ],
    ids=["remark", "partial", "page", "huge", "redirect", "echo"],
)
def test_what_a_gateway_answers(status, body, expected):
    requests = []

    def gateway(request):
        headers = request.headers
        requests.append((request.path.split("?")[0], headers["Authorization"], headers["X-Scope-OrgID"]))
        return status, json.dumps(body)

    with serving(gateway) as address:
        found = answer(f"http://{address}/prom/", {"token": "t0ken\n"}, headers={"X-Scope-OrgID": 7})
    assert expected in found if expected else found == []
    assert len(found) < 200
    assert requests == [("/prom/api/v1/query", "Bearer t0ken", "7")]


def test_a_slow_answer_is_not_waited_for():
    with serving(lambda _: time.sleep(1) or (200, json.dumps(EMPTY))) as address:
        assert answer(f"http://{address}", timeout="100ms") == "Prometheus did not answer within 100ms"
