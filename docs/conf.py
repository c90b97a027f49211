"""The manual as a site: `sphinx-build -W --keep-going -c docs . build/site`.

The source folder is the repository's root, so that a link means the same here as on GitHub. The API
reference is that of the installed hmmfast.
"""

import re
import shutil
from pathlib import Path

import hmmfast

project = "hmmfast"
release = hmmfast.__version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".*", "build"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "code"
smartquotes = False
strip_signature_backslash = True  # without it, `params_` loses its underscore
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"hmmfast {release}"
html_copy_source = False
html_show_copyright = False

#: What the manual tells the author of a family to override.
FAMILY_METHODS = {
    f"Family.{name}"
    for name in ("log_density", "distribution", "terms", "guess", "limits", "moments", "maximize")
}


def add_sidebar(app, name, source):
    """Make each row of the README's table of pages a section of the sidebar."""
    if name != root_doc:
        return
    table = source[0].partition("\n## Manual\n")[2]
    sections = [
        (caption, re.findall(r"\]\(([\w/-]+)\.md\)", links))
        for caption, links in re.findall(r"^\| (.+?) \| (\[.*)", table, re.MULTILINE)
    ]
    for caption, pages in [*sections, ("API reference", ["docs/api/*"])]:
        lines = ["", "```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages, "```"]
        source[0] += "\n".join(lines) + "\n"


def skip_member(app, what, name, member, skip, options):
    """Leave out what has a public name, but is not for users."""
    if isinstance(member, type):
        return skip
    if what == "class" and app.env.docname in ("docs/api/emissions", "docs/api/transitions"):
        return getattr(member, "__qualname__", None) not in FAMILY_METHODS
    is_routing = re.fullmatch(r"set_\w+_request|get_metadata_routing", name)  # scikit-learn's
    is_bare_field = (member.__doc__ or "").startswith("Alias for field number")
    return skip or bool(is_routing) or is_bare_field


def add_index(app, error):
    if error is None and app.builder.format == "html":
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_sidebar)
    app.connect("autodoc-skip-member", skip_member)
    app.connect("build-finished", add_index)
