"""`python -m od_edgetpu.convert`."""

import sys

from od_edgetpu.commands.dispatch import dispatch

if __name__ == "__main__":
    sys.exit(dispatch(["convert", *sys.argv[1:]]))
