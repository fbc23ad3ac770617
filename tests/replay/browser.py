"""Headless Chromium, as the system has it. Nothing is downloaded."""

import json
import shutil
from contextlib import contextmanager

from selenium import webdriver


def unavailable():
    """Why Chromium can't start here, or None."""
    missing = [tool for tool in ("chromium", "chromedriver") if not shutil.which(tool)]
    return f"The report's tests need {' and '.join(missing)}" if missing else None


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars"]
    for flag in [*flags, "--window-size=1130,900", "--host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def visit(driver, path):
    """Open a file. Gives what it wrote to the console, and every other address it asked for."""
    driver.get("about:blank")
    for log in ("browser", "performance"):
        driver.get_log(log)
    driver.get(path.as_uri())
    driver.execute_script("document.querySelectorAll('details').forEach(d => d.open = true)")
    events = (json.loads(entry["message"])["message"] for entry in driver.get_log("performance"))
    asked = {e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")}
    return driver.get_log("browser"), asked - {path.as_uri(), "data:,"}
