"""The Redfish client against sushy-tools' emulator: what it must refuse."""

import asyncio

import pytest

from activities.power.redfish import Bmc, BmcRefusal
from tests.harness.outside import Bmcs


async def power_state(url, secret):
    async with Bmc(url, secret) as bmc:
        return await bmc.power_state()


@pytest.mark.lab(worker=False, nodes=0)
def test_it_verifies_the_certificate_and_keeps_the_password_out_of_errors(lab, tmp_path):
    bmcs = Bmcs(lab, tmp_path, ["machine"])
    url, secret = bmcs.urls["machine"], bmcs.secret
    with bmcs.running():
        assert asyncio.run(power_state(url.partition("/redfish")[0], secret)) == "On"
        for wrong, complaint in [
            (secret | {"ca.crt": ""}, "certificate is not trusted"),
            (secret | {"ca.crt": "not a certificate"}, "cannot be read"),
            (secret | {"username": "nobody"}, "answered 401"),
            ({}, "Secret is missing"),
        ]:
            with pytest.raises(BmcRefusal, match=complaint) as refusal:
                asyncio.run(power_state(url, wrong))
            assert secret["password"] not in str(refusal.value)
