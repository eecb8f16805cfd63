import sys

from tallfit.cli import main

sys.exit(main())
