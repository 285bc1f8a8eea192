"""usage: crash-tf demo [DIR]

Generates a dashcam card in DIR/card and scans it into DIR/evidence. DIR is `demo` by default. The footage is
synthetic, so the result says nothing about accuracy.
"""

from pathlib import Path

from crash_tf.cli.output import print_messages, print_result
from crash_tf.core.errors import CrashTfError, UsageError


def run(arguments: list[str]) -> None:
    if len(arguments) > 1:
        raise UsageError("give at most one directory")
    from crash_tf.api.detect import scan_paths
    from crash_tf.demo.card import write_demo_card
    from crash_tf.reports.formats import format_scan

    directory = Path(next(iter(arguments), "demo")).expanduser()
    card, output_directory = directory / "card", directory / "evidence"
    if not card.exists():
        print_messages(f"generating {card}")
        write_demo_card(card)
    print_result(f"$ crash-tf detect {card} --output_dir {output_directory}")
    scan = scan_paths([card], output_dir=output_directory)
    print_result(format_scan(scan, "text", False))
    print_messages(*scan.notices)
    if scan.write_errors:
        raise CrashTfError("\n".join(scan.write_errors))
    print_messages(f"to review the incidents, run  crash-tf review {output_directory}")
