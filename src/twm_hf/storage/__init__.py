"""Files on disk: caches, atomic writes, output directories and migrations of stored formats."""
