"""Check an export of a Lychgate ledger. It needs `ssh-keygen` and `opa`, or its path in $OPA."""

import argparse
import sys
from pathlib import Path

from .verify import verify

parser = argparse.ArgumentParser(prog="python -m verifier", description=__doc__)
parser.add_argument("export", type=Path)
parser.add_argument("--root", required=True, help="from someone or somewhere that you trust")
options = parser.parse_args()
try:
    result, reasons = verify(options.export.read_bytes(), options.root)
except OSError as error:
    parser.error(str(error))
# A reason can quote the export, so escape it.
print(result, *(ascii(reason)[1:-1] for reason in reasons[:20]), sep="\n  ")
sys.exit({"supported": 0, "defeated": 1, "not established": 3}[result])
