"""The entry point of `python -m twm_hf`, which is equivalent to `twm`."""

import atexit
import gc

from .cli import main

if __name__ == "__main__":
    # Libraries have already registered exit handlers, which `cli.run` would skip. So the interpreter shuts down
    # normally, and the objects that `suspend_garbage_collection` froze must be collectable by then.
    atexit.register(gc.unfreeze)
    raise SystemExit(main())
