"""Logs as one JSON object a line on standard error. Nothing is logged for a good request."""

import json
import logging
import time
from datetime import datetime, timezone

log = logging.getLogger("labelassign.server")

REPEAT_S = 10.0


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(),
            "level": record.levelname.lower(),
            "pid": record.process,
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _Sparing(logging.Filter):
    """Lets a warning or error from one line of code through once in REPEAT_S; metrics count all."""

    def __init__(self) -> None:
        self._quiet_until: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place, now = (record.pathname, record.lineno), time.monotonic()
        if record.levelno < logging.WARNING:
            return True
        if now < self._quiet_until.get(place, 0):
            return False
        self._quiet_until[place] = now + REPEAT_S
        return True


def fields(**values: object) -> dict[str, object]:
    """The `extra` of a log call."""
    return {"fields": values}


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    handler.addFilter(_Sparing())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    log.setLevel(logging.INFO)
