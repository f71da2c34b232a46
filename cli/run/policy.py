"""`gpurefit policy`."""

from pathlib import Path

from cli.options import Format, Global
from cli.run.command import command, parse_file, read_bytes, read_file
from cli.run.signing import as_last, sign
from cli.views.text import note, print_json, say
from kube import paths
from kube.api import Api
from kube.configmaps import set_keys
from kube.credentials import Credentials
from models import keys
from models.document import MAX_BYTES, decode
from models.policy import Policy


@command
async def check(file: Path, output: Format) -> None:
    policy = read_file(Policy, file)
    if output == Format.JSON:
        print_json(policy)
    else:
        say(f"{file} is a valid policy: {_gist(policy)}.")


@command
async def apply(file: Path, reason: str = "") -> None:
    content = read_bytes(file, MAX_BYTES + 1)
    policy = parse_file(Policy, file, content)
    async with Api(Credentials(Global.context), "policy apply") as api:
        stored = await api.get(f"{paths.OUR_CONFIGMAPS}/{keys.POLICY_CONFIGMAP}")
        signed = as_last("policy apply", await sign(api, reason))
        text = decode(content).replace("\r\n", "\n")
        await set_keys(api, keys.POLICY_CONFIGMAP, {keys.POLICY_KEY: text}, signed)
    say(f"Applied the policy: {_gist(policy)}.")
    if stored and policy.mode == "observe":
        note(
            "Observe mode lifts none of gpurefit's cordons and taints. `gpurefit status` shows what is left."
        )
    if stored and stored["metadata"].get("labels", {}).get(keys.MANAGED_BY) == "Helm":
        note(
            "warning: Helm also writes this policy, and its next upgrade will undo this or refuse to. "
            "Put the change into the release's values too: they also decide the worker's rights."
        )


def _gist(policy: Policy) -> str:
    return f"mode {policy.mode}, at most {policy.budget.max_unavailable} unavailable"
