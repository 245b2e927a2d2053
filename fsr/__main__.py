import sys

from fsr.cli.main import main

sys.exit(main())
