import os
import sys

# `python -m` puts the current folder on the path, and the worker may be able to write there.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]

from untildone.cli import main

main()
