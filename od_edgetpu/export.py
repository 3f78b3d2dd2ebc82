"""`python -m od_edgetpu.export`."""

import sys

from od_edgetpu.commands.dispatch import dispatch

if __name__ == "__main__":
    sys.exit(dispatch(["export", *sys.argv[1:]]))
