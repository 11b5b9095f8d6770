"""What the services say of themselves, on stderr: one JSON object a line, or plain text at a terminal."""

import logging
import sys
from datetime import UTC, datetime
from types import TracebackType

import msgspec

_PLAIN = "%(asctime)s %(levelname)s %(name)s: %(message)s"
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Line(msgspec.Struct):
    message: str


class _JsonLines(logging.Formatter):
    """A record's `extra` values become fields."""

    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().encode(errors="backslashreplace").decode()
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "service": self._service,
            "pid": record.process,
            "source": record.name,
            "message": message,
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info).encode(errors="backslashreplace").decode()
        return msgspec.json.encode(fields, enc_hook=str).decode()


def begin(service: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_PLAIN) if sys.stderr.isatty() else _JsonLines(service))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk takes the log's lines, and must take nothing else
    sys.excepthook = _on_crash


def is_structured() -> bool:
    return any(isinstance(handler.formatter, _JsonLines) for handler in logging.getLogger().handlers)


def message_of(line: str) -> str:
    """The bus, and a Python that fails before `begin`, write plain text. A full disk leaves half a line."""
    if not line.startswith("{"):
        return line
    try:
        return msgspec.json.decode(line, type=_Line).message
    except msgspec.DecodeError:
        return ""


def _on_crash(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    cause = error
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    logging.getLogger("jobtrail").critical("%s: %s", type(cause).__name__, cause, exc_info=(kind, error, traceback))
