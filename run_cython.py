"""Cython, as meson.build runs it: `run_cython.py VERSIONS ARGUMENTS...`."""

import gc
import os
import sys
from pathlib import Path

# Collecting takes over half of Cython's time on the driver, and frees little.
gc.disable()


def forget_installed_files(depfile):
    """Keep only our own sources in it: Cython's and NumPy's go with pip's temporary folder."""
    package = Path(__file__).resolve().with_name("hmmfast")
    target, *paths = depfile.read_text().strip().split(" \\\n  ")
    ours = [path for path in paths if package in Path(path.replace("\\ ", " ")).resolve().parents]
    depfile.write_text(" ".join([target, *ours]) + "\n")


def main():
    from Cython.Compiler.Main import setuptools_main

    del sys.argv[1]
    setuptools_main()
    if "--depfile" in sys.argv:
        forget_installed_files(Path(sys.argv[sys.argv.index("-o") + 1] + ".dep"))
    sys.stdout.flush()
    os._exit(0)  # without the last collection


if __name__ == "__main__":
    main()
