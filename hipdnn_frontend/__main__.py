"""`python -m hipdnn_frontend` is the `hipdnn` command."""

import sys

from hipdnn_frontend.cli import main

sys.exit(main())
