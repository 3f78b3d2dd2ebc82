"""The folders that lie beside the package in a checkout, and inside it once installed."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent

CONFIGS = _HOME / "configs"
THIRD_PARTY = _HOME / "third_party"
