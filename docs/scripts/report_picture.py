"""Make docs/report.png: the report on two days of a simulated pump with five faults.

python -m docs.scripts.report_picture    (needs chromium)
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from tests.support.browser import chromium, opened

PICTURE = Path(__file__).resolve().parent.parent / "report.png"
ROWS = 17_280


def write_pump(path: Path) -> None:
    rng = np.random.default_rng(1)

    def noise(size: float) -> np.ndarray:
        return rng.normal(0, size, ROWS)

    load = lfilter([1], [1, -0.95], noise(0.3))
    pump = {
        "flow": 32 + 1.5 * load + noise(0.25),
        "pressure": 4.1 - 0.12 * load + noise(0.03),
        "current": 11 + 0.5 * load + noise(0.08),
        "vibration": 1.8 + 0.05 * load + noise(0.06),
        "bearing_temperature": 61 + 0.4 * load + noise(0.3),
        "voltage": 400 + noise(1.5),
    }
    fault = np.zeros(ROWS, dtype=int)
    for start, length, changes in [
        (3_100, 60, {"pressure": -0.45}),
        (5_200, 90, {"flow": -2.2}),
        (9_700, 25, {"voltage": -14, "current": 0.5}),
        (11_800, 45, {"current": 1.1}),
        (13_900, 160, {"vibration": 0.9, "bearing_temperature": 3.5}),
    ]:
        fault[start : start + length] = 1
        for name, change in changes.items():
            pump[name][start : start + length] += change * np.linspace(0.6, 1, length)
    times = np.datetime64("2025-03-03T00:00:00") + 10 * np.arange(ROWS)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", *pump, "fault"])
        writer.writerows(zip(times, *(v.round(3) for v in pump.values()), fault, strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_pump(Path(folder, "simulated-pump.csv"))
        replay = "replay simulated-pump.csv --time time --label fault --report report.html"
        subprocess.run([sys.executable, "-m", "streamer", *replay.split()], cwd=folder, check=True)
        with chromium() as browser, opened(browser, Path(folder, "report.html")) as page:
            box = page.locator("#incident-sections").bounding_box()
            above_summary = {"x": 0, "y": 0, "width": 1280, "height": box["y"] + box["height"]}
            page.screenshot(path=PICTURE, full_page=True, clip=above_summary)
