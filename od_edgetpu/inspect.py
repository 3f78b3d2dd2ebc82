"""`python -m od_edgetpu.inspect`."""

import sys

from od_edgetpu.commands.dispatch import dispatch

if __name__ == "__main__":
    sys.exit(dispatch(["inspect", *sys.argv[1:]]))
