import os

# Set before torch is imported: parallel workers that each start several threads slow each other down badly.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
