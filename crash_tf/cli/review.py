"""usage: crash-tf review DIR [--port N] [--nobrowser]

Opens the review app in the browser. DIR is the --output_dir of a scan, or an empty directory. The app is
reachable only from this computer, at the printed URL. Ctrl-C stops it.
"""

import signal

from absl import flags

from crash_tf.cli.output import print_messages, print_result
from crash_tf.core.errors import UsageError

PORT = flags.DEFINE_integer("port", 0, "The port to listen on. 0 selects a free one.")
BROWSER = flags.DEFINE_bool("browser", True, "Open the browser. --nobrowser only prints the URL.")
MODEL = flags.DEFINE_string("model", None, "The model directory for scans that are started in the app.")


def _print_url(url: str) -> None:
    print_result(url)
    print_messages("the review app is running at this address. Press Ctrl-C to stop it")


def run(arguments: list[str]) -> None:
    if len(arguments) != 1 or not arguments[0]:
        raise UsageError("give one directory: the --output_dir of a scan")
    from crash_tf.web.server import review

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    review(arguments[0], port=PORT.value, browser=BROWSER.value, model=MODEL.value, on_start=_print_url)
