"""reuse_build.py COPY SOURCE BUILD COMPILER...: a compiler launcher for a fetched COPY of the checkout at SOURCE.

It compiles the original of each file from the BUILD folder, where ccache has seen it. Any change of flags still
compiles afresh.
"""

import os
import sys
from itertools import pairwise

copy, source, build, *command = sys.argv[1:]
if command[-1].startswith(copy):
    command = [
        os.path.abspath(word) if flag in ("-o", "-MF") else word.replace(copy, source)
        for flag, word in pairwise(["", *command])
    ]
    os.environ["PWD"] = build
    os.chdir(build)
os.execvp("ccache", ["ccache", *command])
