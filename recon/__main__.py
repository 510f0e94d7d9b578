"""`python -m recon`, which is what `torchrun -m` starts."""

from recon.cli import main

raise SystemExit(main())
