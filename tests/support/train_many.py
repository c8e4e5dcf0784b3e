"""A worker that trains several runs in turn, which spares the tests a start-up for each."""

import json
import os
import sys

from dist_ptb.api import train

if __name__ == "__main__":
    for settings in json.loads(sys.argv[1]):
        train(**settings)
    sys.stdout.flush()
    os._exit(0)
