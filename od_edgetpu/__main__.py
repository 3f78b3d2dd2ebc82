"""`od-edgetpu COMMAND`."""

from __future__ import annotations

import sys

from od_edgetpu.commands.dispatch import dispatch


def main() -> int:
    return dispatch(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
