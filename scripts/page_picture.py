"""Makes docs/page.png: the demo's outage in the exported page, with its failed GPU picked."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "page.png"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = Path(folder, "page.html")
        fabriclog = [sys.executable, "-m", "fabriclog", "--home", f"{folder}/home"]
        for command in (["demo"], ["export", "html", "--output", str(file)]):
            subprocess.run([*fabriclog, *command], check=True, stdout=subprocess.DEVNULL)
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1400, "height": 1012}, offline=True)
        page.goto(file.as_uri())
        page.click(".cell[data-level=failed]")
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
