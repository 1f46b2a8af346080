"""Python processes that start with torch imported, which is most of the time that a new one takes.

They have neither this package nor any of Hugging Face's yet, so those still read the environment and register anew.
"""

import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_TIMEOUT_SECONDS = 900
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "torchvision", "torchaudio", "scipy.optimize", "sklearn.metrics", "pandas"])


def run(arguments, environments):
    """Run `python *arguments` in each environment at once, and return the last line that the first printed."""
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as directory:
        logs = [Path(directory, str(number)) for number in range(len(environments))]
        processes = [
            _CONTEXT.Process(target=_run_child, args=(arguments, environment, log))
            for environment, log in zip(environments, logs, strict=True)
        ]
        for process in processes:
            process.start()
        try:
            for process, log in zip(processes, logs, strict=True):
                process.join(_TIMEOUT_SECONDS)
                assert process.exitcode == 0, log.with_suffix(".err").read_text(errors="replace")[-4000:]
        finally:
            for process in processes:
                process.kill()
        return logs[0].with_suffix(".out").read_text().strip().rpartition("\n")[2]


def _run_child(arguments, environment, log):
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(log.with_suffix(suffix), os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    assert not sys.modules.keys() & {"twm_hf", "transformers", "huggingface_hub"}
    gc.freeze()
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    match arguments:
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_]:
            sys.argv = arguments
            sys.path.insert(0, os.path.dirname(script))
            runpy.run_path(script, run_name="__main__")
