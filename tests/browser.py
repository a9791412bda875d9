"""Pages as Chromium shows them, once their scripts have run."""

import json
import os
import shutil
import tempfile
from html.parser import HTMLParser

from commands import require_resource, run

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,1000",
    "--virtual-time-budget=20000",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class RenderedPage(HTMLParser):
    """The title, and the text that a reader sees: nothing from inside a script."""

    def __init__(self, url, *flags):
        super().__init__()
        self.title, self.text, self._open_tag = "", "", None
        chromium = require_resource(shutil.which("chromium"), "Chromium")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
            self.feed(run([chromium, *_FLAGS, *flags, f"--user-data-dir={profile}", "--dump-dom", url]).stdout)

    def handle_starttag(self, tag, attributes):
        self._open_tag = tag

    def handle_endtag(self, tag):
        self._open_tag = None

    def handle_data(self, data):
        if self._open_tag == "title":
            self.title = self.title or data
        elif self._open_tag not in ("script", "style"):
            self.text += data


_MEASURING_PAGE = """<iframe src="{url}" style="width: {width}px; border: 0" scrolling="no" onload="
  const images = Array.from(this.contentDocument.images);
  document.title = JSON.stringify([
    this.contentDocument.documentElement.scrollWidth, Math.min(...images.map(image => image.width / image.naturalWidth))
  ])"></iframe>"""


def measure_page(path, width):
    """At a viewport of `width` pixels: the width of the page's content, and the smallest scale of an image."""
    # A frame, because Chromium's window has a minimum width.
    frame = path.with_name("frame.html")
    frame.write_text(_MEASURING_PAGE.format(url=path.name, width=width))
    return json.loads(RenderedPage(frame.resolve().as_uri(), "--allow-file-access-from-files").title)
