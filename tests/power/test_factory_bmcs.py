"""BMCs as they leave the factory: busy after a command, with their own certificates, and with two systems."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from datetime import timedelta
from hashlib import sha256

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from activities.power.cycle import switch_on
from activities.power.redfish import Bmc, BmcRefusal
from lab import credentials
from models.document import InputError, validate
from models.policy import Policy

SYSTEMS = "/redfish/v1/Systems"
LOGIN = {"username": "admin", "password": "secret"}


class Dgx:
    """Answers each command with the next of `statuses`."""

    def __init__(self, folder, statuses=()):
        self.state, self.statuses, self.requests = "Off", list(statuses), []
        credentials.write_loopback_certificate(folder / "crt", credentials.write_key(folder / "key"))
        self.certificate = (folder / "crt").read_text()
        self.fingerprint = sha256(ssl.PEM_cert_to_DER_cert(self.certificate)).digest().hex(":").upper()
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(folder / "crt", folder / "key")

    async def _answer(self, request):
        self.requests.append((request.method, request.path))
        if request.method == "POST":
            status = self.statuses.pop(0)
            self.state = (await request.json())["ResetType"] if status < 300 else self.state
            return web.Response(status=status)
        reset = {"#ComputerSystem.Reset": {"target": f"{SYSTEMS}/DGX/reset"}}
        pages = {
            SYSTEMS: {"Members": [{"@odata.id": f"{SYSTEMS}/{id}"} for id in ("HGX_Baseboard_0", "DGX")]},
            f"{SYSTEMS}/HGX_Baseboard_0": {"PowerState": "On"},
            f"{SYSTEMS}/DGX": {"PowerState": self.state, "Actions": reset},
        }
        return web.json_response(pages[request.path])

    @asynccontextmanager
    async def client(self, fingerprint=None, host="127.0.0.1", **secret):
        application = web.Application()
        application.router.add_route("*", "/{path:.*}", self._answer)
        await (server := Server(application)).start_server(ssl=self._tls)
        async with server, Bmc(f"https://{host}:{server.port}", LOGIN | secret, fingerprint) as bmc:
            yield bmc


def power_on(dgx, **options):
    async def run():
        async with dgx.client(**options or {"fingerprint": dgx.fingerprint}) as bmc:
            await switch_on(bmc, timedelta(seconds=60))

    asyncio.run(run())


@pytest.mark.parametrize(
    "statuses",
    [[204], [400, 204], [503, 204], [401, 401, 204]],
    ids=["at once", "iLO", "iDRAC", "restarting"],
)
def test_on_is_repeated_until_the_host_of_two_systems_takes_it(tmp_path, statuses):
    power_on(dgx := Dgx(tmp_path, statuses))
    posted = [path for method, path in dgx.requests if method == "POST"]
    assert (dgx.state, posted) == ("On", [f"{SYSTEMS}/DGX/reset"] * len(statuses))


def test_a_login_that_may_not_switch_is_not_tried_again(tmp_path):
    with pytest.raises(BmcRefusal, match="answered 403"):
        power_on(dgx := Dgx(tmp_path, [403, 204]))
    assert dgx.statuses == [204]


def test_a_login_that_stays_denied_is_tried_ever_more_slowly(tmp_path):
    async def run():
        async with dgx.client(dgx.fingerprint) as bmc:
            await switch_on(bmc, timedelta(seconds=5))

    dgx = Dgx(tmp_path, [401] * 10)
    with pytest.raises(BmcRefusal, match="answered 401"):
        asyncio.run(run())
    assert 2 <= 10 - len(dgx.statuses) <= 4


@pytest.mark.parametrize(
    ("redfish", "complaint"),
    [
        (
            {"fingerprints": {"a": "SHA256 Fingerprint=AB:CD"}},
            "fingerprints.a: expected a SHA-256 fingerprint",
        ),
        ({"url": "https://admin:hunter2@bmc"}, "url: expected an https:// URL"),
        ({"urls": {"a": "http://bmc"}}, "urls.a: expected an https:// URL"),
    ],
)
def test_a_bad_setting_is_explained_in_words_and_not_repeated(redfish, complaint):
    with pytest.raises(InputError, match=complaint) as refusal:
        validate(Policy, {"remediation": {"powerCycle": {"redfish": redfish}}})
    assert "^" not in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_no_credential_goes_to_a_certificate_that_is_not_the_right_one(tmp_path):
    dgx = Dgx(tmp_path)
    for options, complaint in [
        ({"fingerprint": "00" * 32}, f"not the pinned one, but {dgx.fingerprint.replace(':', '').lower()}"),
        ({"host": "localhost", "ca.crt": dgx.certificate}, "made out to another name"),
        ({"fingerprint": None}, "is not trusted"),
    ]:
        with pytest.raises(BmcRefusal, match=complaint):
            power_on(dgx, **options)
    assert dgx.requests == []
