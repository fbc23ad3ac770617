"""Remakes docs/report.png from generated data: `python -m tests.replay.picture`."""

import base64
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from cmdrift.generators import sea
from tests.replay.browser import chromium
from tests.replay.history import cmdrift

PICTURE = Path(__file__).parents[2] / "docs" / "report.png"


def draw(driver, picture):
    """The report on SEA, down to the end of its first episode."""
    X, y = sea(9000, thresholds=(7, 9.5, 7.5))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        table = np.column_stack([X, y])
        np.savetxt("sea.csv", table, "%.5g", ",", header="x1,x2,x3,label", comments="")
        cmdrift("replay", "sea.csv", "--out", "out")
        report = Path("out/report.html").absolute()
        report.write_text(report.read_text().replace(f"{Path.cwd()}/", ""))  # no temporary folder
        driver.get(report.as_uri())
    page, episode = (driver.find_element("css selector", s).rect for s in ("body", ".episode"))
    clip = {"x": page["x"], "y": 12, "width": page["width"], "scale": 1}
    clip["height"] = episode["y"] + episode["height"] - 8
    request = {"clip": clip, "captureBeyondViewport": True}
    shot = driver.execute_cdp_cmd("Page.captureScreenshot", request)
    picture.write_bytes(base64.b64decode(shot["data"]))


if __name__ == "__main__":
    with chromium(tempfile.gettempdir()) as browser:
        draw(browser, PICTURE)
    print(f"Wrote {PICTURE}", file=sys.stderr)
