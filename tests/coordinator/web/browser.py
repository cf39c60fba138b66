"""Headless Chromium for tests. A test program that imports this is skipped where it is not installed."""

import os
import shutil
import sys
import time
from collections.abc import Callable

try:
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service
except ImportError:
    webdriver = None

SKIPPED = 77
PATIENCE_SECONDS = 60
# The browser takes this name for 127.0.0.1, but trusts it as little as any other host.
FOREIGN_HOST = "cluster.test"

if webdriver is None or not shutil.which("chromium") or not shutil.which("chromedriver"):
    print("There is no browser: sudo apt-get install chromium chromium-driver python3-selenium")
    sys.exit(SKIPPED)


class Browser:
    def __init__(self) -> None:
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        options.add_argument("--headless=new")
        options.add_argument("--disable-dev-shm-usage")
        options.add_argument("--no-proxy-server")
        options.add_argument(
            f"--host-resolver-rules=MAP {FOREIGN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        )
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")  # Chromium does not start as root otherwise.
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)

    def open(self, address: str, width: int = 1200, scheme: str = "light") -> None:
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.get(f"http://{address}/")

    def evaluate(self, expression: str) -> object:
        return self.driver.execute_script(f"return {expression}")

    def text(self, selector: str = "body") -> str:
        """What can be seen of the elements that match."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((element) => element.checkVisibility()).map((element) => element.innerText).join(" ")"""
        return " ".join(self.driver.execute_script(script, selector).split())

    def wait(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"the page still shows: {self.text()}"
            time.sleep(0.05)

    def wait_for(self, text: str, selector: str = "body") -> None:
        self.wait(lambda: text in self.text(selector))

    def click(self, selector: str) -> None:
        self.driver.find_element("css selector", selector).click()

    def sign_in(self, secret: str) -> None:
        self.wait_for("Sign in", "#sign-in")
        self.driver.find_element("id", "secret").send_keys(secret + "\n")

    def errors(self) -> list[str]:
        """Script errors and breaches of the security policy since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["source"] != "network"]

    def traffic(self) -> str:
        """The requests and responses since the last call, with their headers."""
        return "\n".join(entry["message"] for entry in self.driver.get_log("performance"))
