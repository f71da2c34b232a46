"""One JSON object a line, saying which node, workflow and trace it belongs to."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from temporalio import activity, runtime, workflow

from worker.settings import Settings
from worker.telemetry.ids import ids_of

current_node: ContextVar[str | None] = ContextVar("current_node", default=None)

# At debug level, libraries log requests and payloads, which may hold secrets.
_OUR_LOGGERS = ("activities", "kube", "worker", "workflows")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "node": getattr(record, "node", None) or current_node.get(),
            **_whereabouts(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({key: value for key, value in line.items() if value is not None}, default=str)


def _whereabouts() -> dict[str, str | None]:
    if activity.in_activity():
        info = activity.info()
        workflow_id, run_id, step = info.workflow_id, info.workflow_run_id, info.activity_type
    elif workflow.in_workflow():
        workflow_id, run_id, step = workflow.info().workflow_id, workflow.info().run_id, None
    else:
        return {}
    trace_id = f"{ids_of(run_id).trace:032x}" if run_id else None
    return {"workflow_id": workflow_id, "run_id": run_id, "step": step, "trace_id": trace_id}


def set_up_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else plain)
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(level=max(level, logging.INFO), handlers=[handler], force=True)
    for name in _OUR_LOGGERS:
        logging.getLogger(name).setLevel(level)
    # Scripts wait for its "worker ready".
    logging.getLogger("worker.main").setLevel(logging.INFO)
    logging.captureWarnings(True)

    # The SDK's Rust core would otherwise write to the console in a format of its own.
    core = runtime.LoggingConfig(
        filter=runtime.TelemetryFilter(core_level="WARN", other_level="ERROR"),
        forwarding=runtime.LogForwardingConfig(logging.getLogger("temporalio.core")),
    )
    telemetry = runtime.TelemetryConfig(logging=core)
    runtime.Runtime.set_default(runtime.Runtime(telemetry=telemetry), error_if_already_set=False)
