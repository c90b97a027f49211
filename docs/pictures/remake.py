"""Remake the pictures in this folder, by running the guide's code: `python remake.py`."""

import os
import re
from pathlib import Path

from PIL import Image

os.chdir(Path(__file__).parent)
guide = Path("../guide.md").read_text("utf-8")
exec("\n".join(re.findall(r"^```python\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)), {})
for path in Path().glob("*.png"):  # a palette makes the files much smaller
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )
