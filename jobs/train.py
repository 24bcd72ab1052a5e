"""`lmgnn train` as a Ray job.

ray job submit --working-dir . -- python jobs/train.py CONFIG key=value
"""

import sys

from lmgnn.cli import app

app(["train", *sys.argv[1:]], prog_name="lmgnn")
