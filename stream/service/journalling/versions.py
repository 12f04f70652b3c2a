"""The versions of its models that a line can go back to."""

import zlib
from pathlib import Path

from beltwise.detectors.archive import remove
from beltwise.detectors.errors import file_error
from beltwise.detectors.model import Model

_KEPT = 50


def model_versions(state: Path, context: str) -> list[Path]:
    """Oldest first."""
    return sorted(_shelf(state, context).glob("*.model"), key=lambda path: path.stat().st_mtime_ns)


def keep_version(state: Path, context: str, model: Model) -> None:
    path = _shelf(state, context) / f"{model.version}.model"
    if path.exists():
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise file_error(path.parent, error, "check the state folder's rights") from None
    model.save(path)
    for old in [path for path in model_versions(state, context) if not path.stem.endswith("+0")][:-_KEPT]:
        remove(old)


def _shelf(state: Path, context: str) -> Path:
    """A context's name is any text, and so cannot name a folder."""
    return state / "models" / (f"context-{zlib.crc32(context.encode()):08x}" if context else "")
