import sys

from streamgrid.cli import main

sys.exit(main())
