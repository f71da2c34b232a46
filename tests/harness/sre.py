"""A person at the command line. Commands run in this process, which saves a second of imports each."""

import contextlib
import io
import json
import os
import sys
from subprocess import CompletedProcess
from unittest import mock

import pytest

from cli.main import main
from lab import names
from models import keys
from tests.harness.fixture import LabFixture

OLD, NEW = names.INITIAL_DRIVER, "580.65.06"
OLD_KERNEL, OLD_FIRMWARE = names.INITIAL_STEPS["kernel"], names.INITIAL_STEPS["firmware"]
KERNEL, FIRMWARE = {"name": "kernel", "version": "6.8.0-60"}, {"name": "firmware", "version": "96.00.bc"}


def run_cli(*arguments, input=b"", env=None) -> CompletedProcess:
    stdin = io.TextIOWrapper(io.BytesIO(input.encode() if isinstance(input, str) else input))
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.dict(os.environ, env or {}),
        mock.patch.multiple(sys, argv=["gpurefit", *map(str, arguments)], stdin=stdin),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as end:
            code = end.code or 0
    return CompletedProcess(arguments, code, out.getvalue(), err.getvalue())


class Sre:
    def __init__(self, lab: LabFixture) -> None:
        self.lab = lab

    def __call__(self, *arguments, exits: int | None = 0, input=b"", env=None) -> CompletedProcess:
        __tracebackhide__ = True
        done = run_cli(*arguments, input=input, env=self.lab.environment() | (env or {}))
        if exits is not None and done.returncode != exits:
            log = "".join(self.lab.worker_log(name)[-4000:] for name in self.lab.workers())
            pytest.fail(
                f"{arguments} exited {done.returncode}, not {exits}\n{done.stdout}{done.stderr}\n{log}"
            )
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).stdout)

    def start(self, *flags, exits: int | None = 0, **spec) -> CompletedProcess:
        spec = {"name": "q1", "version": NEW, "nodeSelector": {names.POOL: "gpu"}} | spec
        return self("upgrade", "start", "-f", "-", *flags, input=json.dumps(spec), exits=exits)

    def roll_out(self, *flags, exits: int | None = 0, **spec) -> CompletedProcess:
        """Starts a spec that has only these keys and a name."""
        return self(
            "rollout", "start", "-f", "-", *flags, input=json.dumps({"name": "q1"} | spec), exits=exits
        )

    def plan(self, **spec):
        return self.json("rollout", "plan", "-f", "-", input=json.dumps({"name": "q1"} | spec))

    def until_phase(self, phase: str, name: str = "q1"):
        __tracebackhide__ = True
        reached = lambda: (status := self.status(name))["phase"] == phase and status  # noqa: E731
        return self.lab.wait_for(reached, f"upgrade {name} to be {phase}")

    def versions(self, step: str) -> list[str | None]:
        return [node["metadata"]["annotations"].get(f"lab/{step}-version") for node in self.lab.nodes()]

    def changes(self, node: str) -> list[str]:
        """What was done to the host, in order."""
        done = (each for each in self.lab.journal(node) if each["event"] in ("install", "boot"))
        return [each.get("step", "driver") if each["event"] == "install" else "boot" for each in done]

    def times_out_of_service(self, node: str) -> int:
        return self.lab.states(node).count(None) - 1

    def start_on(self, node: str, *flags, **spec) -> CompletedProcess:
        return self.start(*flags, nodeSelector={"kubernetes.io/hostname": node}, **spec)

    def status(self, name: str = "q1"):
        return self.json("upgrade", "status", name)

    def result(self, name: str = "q1", timeout: float = 120):
        """Waits for the upgrade to end."""
        __tracebackhide__ = True
        ended = lambda: self.lab.ledger()["upgrades"].get(name, {}).get("result")  # noqa: E731
        return self.lab.wait_for(ended, f"upgrade {name} to end", timeout)

    def until_paused(self, name: str = "q1") -> str:
        def paused():
            ledger = self.lab.ledger()
            return not ledger["claims"] and ledger["upgrades"][name].get("paused")

        return self.lab.wait_for(paused, f"upgrade {name} to pause")

    def until_state(self, node: str, state: str | None) -> None:
        __tracebackhide__ = True
        self.lab.wait_for(lambda: self.state(node) == state, f"{node} to be {state}")

    def until_reason(self, node: str, text: str) -> None:
        __tracebackhide__ = True
        self.lab.wait_for(lambda: text in self.note(node, "reason"), f"{node} to show {text!r}")

    def until_unclaimed(self) -> None:
        self.lab.wait_for(lambda: not self.lab.ledger()["claims"], "every claim to end")

    def state(self, node: str) -> str | None:
        return self.lab.node(node)["metadata"]["labels"].get(names.STATE)

    def note(self, node: str, key: str) -> str:
        return self.lab.node(node)["metadata"]["annotations"].get(f"gpurefit/{key}", "")

    def cordoned(self) -> list[str]:
        return [node["metadata"]["name"] for node in self.lab.nodes() if node["spec"].get("unschedulable")]

    def drivers(self) -> list[str]:
        return [node["metadata"]["annotations"][names.LOADED_VERSION] for node in self.lab.nodes()]

    def boots(self, node: str) -> int:
        return self.lab.journal_events(node).count("boot")

    def writes(self) -> list[dict]:
        """All but the copy of the limits for tenants, which a worker makes by itself as it starts."""
        sent = (each for each in self.lab.engine_requests() if each["verb"] not in ("get", "list", "watch"))
        return [each for each in sent if each["objectRef"].get("name") != keys.LIMITS_CONFIGMAP]

    def start_workflow(self, kind: str, workflow_id: str, request, *, wait: bool = False) -> CompletedProcess:
        """With Temporal's own command line."""
        text = request if isinstance(request, str) else json.dumps(request)
        where = ["--task-queue", "gpurefit", "--type", kind, "--workflow-id", workflow_id]
        verb = "execute" if wait else "start"
        return self.lab.temporal("workflow", verb, *where, "--input", text, "-o", "json", check=not wait)

    def query(self, workflow_id: str):
        answer = self.lab.temporal("workflow", "query", "-w", workflow_id, "--name", "status", "-o", "json")
        return json.loads(answer.stdout)["queryResult"][0]
