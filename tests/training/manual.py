"""The manual's code examples, which the tests run."""

import re

from tests.conftest import ROOT


def read_python_example(page, heading):
    """The first one after `heading`."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"# {heading}\n.*?```python\n(.*?)```", text, re.DOTALL)[1]
