"""Nothing listens or exports unless it is asked for, and a bad setting is named."""

import os

import pytest

from models.document import InputError
from worker.settings import read_settings
from worker.telemetry.traces import exporting_traces


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OTEL_", "GPUREFIT_"))]:
        monkeypatch.delenv(name)


def test_all_is_off_by_default():
    with exporting_traces() as traces:
        assert (traces, read_settings().http_address) == (None, None)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GPUREFIT_HTTP_ADDRESS", "8080"),
        ("GPUREFIT_HTTP_ADDRESS", ":8080"),
        ("GPUREFIT_HTTP_ADDRESS", "127.0.0.1:99999"),
        ("GPUREFIT_LOG_LEVEL", "loud"),
        ("GPUREFIT_LOG_FORMAT", "xml"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=f"^{name}: "):
        read_settings()


def test_grpc_is_refused_rather_than_spoken_to_in_http(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.invalid:4317")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(InputError, match="only http/protobuf"), exporting_traces():
        pass
