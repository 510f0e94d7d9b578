"""`python -m mrifeat`, which is what `torchrun -m` starts."""

from mrifeat.cli import main

raise SystemExit(main())
