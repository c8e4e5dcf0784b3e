"""Runs a command, and ends its standard error with a line of its seconds and its peak kilobytes.

On Linux, a child's peak memory starts from its parent's, so the parent has to be as small as this one.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    started = time.perf_counter()
    code = subprocess.call(sys.argv[1:])
    seconds = time.perf_counter() - started
    print(f"\n{seconds} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}", file=sys.stderr)
    sys.exit(code)
