"""The little of Redfish that a power cycle needs. No error of it holds a credential or a BMC's own words."""

import ssl
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, Literal, Self

import aiohttp
from yarl import URL

_SYSTEMS = "/redfish/v1/Systems"
# OpenSSL's codes for a certificate that is made out to another name or address.
_ANOTHER_NAME = (62, 64)
_MOST_SYSTEMS = 8
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)


class BmcRefusal(Exception):
    """The request had no effect, and repeating it will not help."""


class BmcBusy(BmcRefusal):
    """It had no effect, but may have one later. An iLO says 400 until it has finished the last command."""


class BmcDenial(BmcRefusal):
    """It did not accept the login. One that is restarting its services may do that to a good one."""


class BmcSilence(Exception):
    """No usable answer. A command may or may not have been carried out."""


class Bmc:
    def __init__(self, url: str, secret: Mapping[str, str], fingerprint: str | None = None) -> None:
        if not {"username", "password"} <= secret.keys():
            raise BmcRefusal("the BMC's Secret is missing, or lacks `username` or `password`")
        try:
            self._origin, self._system = URL(url).origin(), URL(url).path.rstrip("/")
            self._tls = (
                aiohttp.Fingerprint(bytes.fromhex(fingerprint.replace(":", "")))
                if fingerprint
                else ssl.create_default_context(cadata=secret.get("ca.crt") or None)
            )
        except (ssl.SSLError, ValueError, TypeError):
            raise BmcRefusal("the BMC's URL, or `ca.crt` in its Secret, cannot be read") from None
        login = b64encode(f"{secret['username']}:{secret['password']}".encode()).decode()
        self._headers = {"Authorization": f"Basic {login}", "Accept": "application/json"}
        self._reset = ""

    async def __aenter__(self) -> Self:
        # A connection that the BMC has dropped meanwhile would make a command's fate unknown.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, force_close=True),
            headers=self._headers,
            timeout=_TIMEOUT,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def power_state(self) -> str:
        if not self._system.startswith(f"{_SYSTEMS}/"):
            self._system = await self._only_system()
        system = await self._request("GET", self._system)
        self._reset = _reset_target(system)
        return str(system.get("PowerState"))

    async def send(self, command: Literal["ForceOff", "On"]) -> None:
        """Sent once, whatever happens. Call `power_state` first."""
        target = self._reset or f"{self._system}/Actions/ComputerSystem.Reset"
        await self._request("POST", target, {"ResetType": command})

    async def _only_system(self) -> str:
        members = (await self._request("GET", _SYSTEMS)).get("Members")
        listed = members if isinstance(members, list) and len(members) <= _MOST_SYSTEMS else []
        paths = [str(each.get("@odata.id")) for each in listed if isinstance(each, dict)]
        if len(paths) > 1:
            # A DGX also lists its GPU baseboard, which cannot be switched.
            paths = [path for path in paths if _reset_target(await self._request("GET", path))]
        if len(paths) != 1:
            raise BmcRefusal(f"the BMC does not have exactly one system; end its URL with {_SYSTEMS}/<id>")
        return paths[0]

    async def _request(self, method: str, path: str, body: dict[str, str] | None = None) -> dict[str, Any]:
        try:
            # Only a link's path is followed, and no redirect: the credentials are for this host alone.
            url = self._origin.with_path(URL(path).path)
            async with self._session.request(method, url, json=body, allow_redirects=False) as response:
                if response.status == 401:
                    raise BmcDenial("the BMC answered 401")
                if response.status >= 300:
                    refusal = BmcBusy if response.status in (400, 408, 409, 412, 423, 429) else BmcRefusal
                    raise (BmcSilence if response.status >= 500 else refusal)(
                        f"the BMC answered {response.status}"
                    )
                answer = await response.json(content_type=None) if method == "GET" else {}
        except aiohttp.ServerFingerprintMismatch as error:
            raise BmcRefusal(f"the BMC's certificate is not the pinned one, but {error.got.hex()}") from None
        except aiohttp.ClientConnectorCertificateError as error:
            pin = "pin it in the policy's `redfish.fingerprints`"
            if getattr(error.certificate_error, "verify_code", None) in _ANOTHER_NAME:
                raise BmcRefusal(f"the BMC's certificate is made out to another name; {pin}") from None
            trust = "put its CA in the Secret's `ca.crt`"
            raise BmcRefusal(f"the BMC's certificate is not trusted; {trust}, or {pin}") from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise BmcSilence(f"the BMC does not answer ({type(error).__name__})") from None
        return answer if isinstance(answer, dict) else {}


def _reset_target(system: dict[str, Any]) -> str:
    match system:
        case {"Actions": {"#ComputerSystem.Reset": {"target": str(target)}}}:
            return target
    return ""
