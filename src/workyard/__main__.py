import sys

from workyard.cli.main import main

sys.exit(main())
