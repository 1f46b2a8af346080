"""Run `twm train` as a script, for `accelerate launch scripts/train.py CONFIG.yaml [KEY=VALUE ...]`."""

import sys

from twm_hf.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
