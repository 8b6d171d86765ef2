from functools import partial

import pytest

from support.browser import chromium, opened


@pytest.fixture(scope="module")
def visit():
    """`opened`, in one browser for all the tests of a module."""
    with chromium() as browser:
        yield partial(opened, browser=browser)
