"""Headless Chromium and Firefox, as the system has them. Neither can reach the network.

Selenium is given every path, so its manager, which downloads drivers, never runs.
"""

import html
import json
import shutil
from contextlib import contextmanager

from selenium import webdriver

WIDE, NARROW = 1130, 390
_TOOLS = {
    "chromium": [["chromium"], ["chromedriver"]],
    "firefox": [["firefox-esr", "firefox"], ["geckodriver"]],
}
_OFFLINE_FIREFOX = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "dom.push.connection.enabled": False,
}


def _paths(name):
    return [next(filter(None, map(shutil.which, names)), None) for names in _TOOLS[name]]


def unavailable(name):
    """Why a browser can't start here, or None."""
    missing = [names[0] for names, path in zip(_TOOLS[name], _paths(name), strict=True) if not path]
    return f"The report's tests need {' and '.join(missing)}" if missing else None


@contextmanager
def chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location, driver_path = _paths("chromium")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars"]
    for flag in [*flags, f"--window-size={WIDE},900", "--host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield driver


@contextmanager
def firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location, driver_path = _paths("firefox")
    for flag in ("--headless", f"--width={WIDE}", "--height=900"):
        options.add_argument(flag)
    options.preferences.update(_OFFLINE_FIREFOX)
    options.preferences.update(
        {"browser.download.folderList": 2, "dom.ipc.processPrelaunch.enabled": False}
    )
    options.preferences["browser.download.dir"] = str(downloads)
    service = webdriver.FirefoxService(driver_path, service_args=["--host", "127.0.0.1"])
    with webdriver.Firefox(options, service) as driver:
        yield driver


def show(driver, path, width=WIDE, scheme="light"):
    """In a frame, which can be narrower than a window, and passes on a preference of colours."""
    frame = path.with_name("frame.html")
    style = f"width:{width}px;height:100vh;border:0;display:block;color-scheme:{scheme}"
    source = html.escape(path.name)
    frame.write_text(
        f'<!doctype html><body style="margin:0"><iframe style="{style}" src="{source}">'
    )
    driver.get(frame.as_uri())
    driver.switch_to.frame(0)


def unfold(driver):
    driver.execute_script("document.querySelectorAll('details').forEach(d => d.open = true)")


def visit(driver, path):
    """In Chromium. Gives what a file wrote to the console, and each other address it asked for."""
    driver.get("about:blank")
    for log in ("browser", "performance"):
        driver.get_log(log)
    driver.get(path.as_uri())
    unfold(driver)
    events = (json.loads(entry["message"])["message"] for entry in driver.get_log("performance"))
    asked = {e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")}
    return driver.get_log("browser"), asked - {path.as_uri(), "data:,"}
