"""Headless Chromium, through its command line."""

import json
import os
import re
import subprocess
import tempfile
from urllib.parse import unquote

from tests.support.tools import require

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars "
    "--enable-logging=stderr --virtual-time-budget=10000"
)
_PROBE = """<script>(async () => {
  while (!document.body.dataset.drawn) await new Promise((go) => setTimeout(go, 50));
  const result = JSON.stringify(await (async () => { %s })());
  document.documentElement.replaceChildren(encodeURIComponent(result));
})()</script>"""


def chromium(page, *flags):
    """Open the file `page`. Returns Chromium's output and the lines of its console."""
    command = [require("chromium", "the package chromium"), *_FLAGS.split(), *flags]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command += [f"--user-data-dir={profile}", page.resolve().as_uri()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


def evaluate(report, script):
    """Run the function body `script` once `report` is drawn. The console must stay empty."""
    probed = report.with_suffix(".probed.html")
    probed.write_text(report.read_text(encoding="utf-8") + _PROBE % script, encoding="utf-8")
    dom, console = chromium(probed, "--dump-dom", "--window-size=1400,1200")
    assert console == []
    return json.loads(unquote(re.search(r"<html[^>]*>(.*)</html>", dom, re.S)[1]))
