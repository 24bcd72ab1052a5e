"""`lmgnn scaling`, here or as a Ray job.

python jobs/scaling.py synthetic-products --workers 1,2,4 --scales 0.1,1
"""

import sys

from lmgnn.cli import app

app(["scaling", *sys.argv[1:]], prog_name="lmgnn")
