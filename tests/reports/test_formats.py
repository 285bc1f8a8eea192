import csv
import io
import json
from dataclasses import replace
from datetime import datetime

import pytest

from crash_tf.core.formatting import format_duration, format_timestamp
from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.detection.results import Score
from crash_tf.reports.formats import CSV_HEADER, FORMATS, format_live_item, format_scan
from crash_tf.scoring.events import Event
from crash_tf.video.clock import Clock
from tests.incidents import add_candidate, align_cameras, publish_results
from tests.scans import create_result

CRASH = create_result("card/a.mp4", 60.0, {41.2: 0.97}, recorded_at=datetime(2026, 5, 1, 23, 59, 30))
NEGATIVE = create_result("card/b.mp4", 60.0)
UNREADABLE = create_result("card/c.mp4", 0.0, status="unreadable", problem="no index")
PARTIAL = create_result(
    "card/d.mp4",
    60.0,
    status="partial",
    problem="covered",
    gaps=(Gap(10, 30, Problem.parse("dark")), Gap(20, 40, Problem.parse("frozen"))),
)


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(
    ("seconds", "timestamp", "duration"),
    [
        (0, "0:00.0", "0 s"),
        (41.24, "0:41.2", "41.2 s"),
        (59.97, "1:00.0", "1 min"),
        (83.5, "1:23.5", "1 min 24 s"),
        (3599.99, "1:00:00.0", "1 h"),
        (36_723.4, "10:12:03.4", "10 h 12 min"),
    ],
)
def test_times_are_formatted_as_players_show_them(seconds, timestamp, duration):
    assert (format_timestamp(seconds), format_duration(seconds)) == (timestamp, duration)


def test_text_lists_events_then_unread_footage_then_the_summary():
    scan = publish_results(PARTIAL, CRASH, NEGATIVE, UNREADABLE)
    assert format_scan(scan, "text").splitlines() == [
        "card/a.mp4",
        "  crash 0:41.2 to 0:42.2  score 0.97  at 2026-05-02 00:00:11",
        f"  id {scan.incidents[0].id}  vehicle card",
        "",
        "card/c.mp4",
        "  unreadable: no index",
        "card/d.mp4",
        "  partial: covered",
        "",
        "1 possible crash found in 2 min 30 s of footage (3 videos), but 1 video could not be read and "
        "part of 1 video could not be read or scored.",
    ]


@pytest.mark.parametrize(
    ("videos", "summary"),
    [
        ([NEGATIVE], "No crashes found in 1 min of footage (1 video). Everything was read."),
        (
            [NEGATIVE, UNREADABLE],
            "No crashes found in 1 min of footage (1 video), but 1 video could not be read.",
        ),
        ([UNREADABLE, UNREADABLE], "Nothing was scored: 2 videos could not be read."),
        (
            [
                create_result(
                    "a.mp4", 9.0, status="partial", problem="dark", gaps=(Gap(0, 9, Problem.parse("dark")),)
                )
            ],
            "Nothing was scored: part of 1 video could not be read or scored.",
        ),
    ],
)
def test_no_all_clear_without_what_was_not_read(videos, summary):
    assert format_scan(publish_results(*videos), "text").splitlines()[-1] == summary


def test_a_card_of_500_files_gives_a_short_list():
    negative = [create_result(f"{number}.mp4", 1.0) for number in range(497)]
    unreadable = [create_result(f"{name}.mp4", 0.0, status="unreadable", problem="no index") for name in "xy"]
    text = format_scan(publish_results(*negative, CRASH, *unreadable), "text")
    assert len(text.splitlines()) == 9
    assert "x.mp4\ny.mp4\n  unreadable: no index" in text


@pytest.mark.parametrize("format", FORMATS)
def test_a_name_cannot_control_the_terminal_or_forge_a_line(format):
    name = "a\x1b[2J\x9b\r\nNo crashes\u202e\udcff.mp4"
    videos = (
        create_result(name, 5.0, {1: 0.9}, camera_name=name),
        create_result(name, status="unreadable", problem=name),
    )
    lines = format_scan(publish_results(*videos), format).encode().decode().split("\n")
    assert all(line.isprintable() and not line.startswith("No crashes") for line in lines)


def test_names_in_any_script_are_unchanged():
    name = "行車\u3000記錄 [1] می\u200cرود.MP4"
    assert name in format_scan(publish_results(create_result(name, 5.0, {1: 0.9})), "text")


def test_json_has_the_documented_fields():
    crash, unreadable, partial = json.loads(format_scan(publish_results(CRASH, UNREADABLE, PARTIAL), "json"))[
        "videos"
    ]
    assert crash.items() >= {"path": "card/a.mp4", "status": "ok", "problem": None, "duration": 60.0}.items()
    assert crash["events"] == [
        {"start": 41.2, "peak": 41.4, "end": 42.2, "score": 0.97, "wall_clock": "2026-05-02T00:00:11.200"}
    ]
    assert "scores" not in crash
    assert (unreadable["status"], unreadable["problem"], unreadable["events"]) == (
        "unreadable",
        "no index",
        [],
    )
    assert partial["gaps"][0] == {"start": 10, "end": 30, "reason": "dark", "wall_clock": None}


def test_every_format_can_give_the_scores():
    scan = publish_results(create_result("a.mp4", 0.2))
    assert json.loads(format_scan(scan, "json", True))["videos"][0]["scores"] == {
        "time": [0, 0.1],
        "score": [0.02] * 2,
    }
    rows = parse_csv(format_scan(scan, "csv", True))
    assert [(r["kind"], r["start"], r["score"]) for r in rows] == [
        ("score", t, "0.02") for t in ("0.0", "0.1")
    ]
    assert format_scan(scan, "text", True).splitlines()[2].split() == ["0.10", "0.0200"]


def test_csv_has_a_row_for_each_event_and_each_gap():
    rows = parse_csv(format_scan(publish_results(CRASH, NEGATIVE, UNREADABLE, PARTIAL), "csv"))
    assert [(row["path"], row["kind"], row["start"], row["status"], row["problem"]) for row in rows] == [
        ("card/a.mp4", "crash", "41.2", "ok", ""),
        ("card/c.mp4", "unread", "", "unreadable", "no index"),
        ("card/d.mp4", "unread", "10.0", "partial", "dark"),
        ("card/d.mp4", "unread", "20.0", "partial", "frozen"),
    ]
    assert format_scan(publish_results(NEGATIVE), "csv") == CSV_HEADER


@pytest.mark.parametrize(
    "name", ["=1+1.mp4", "+a.mp4", "-a.mp4", "@SUM(1).mp4", " =1.mp4", "0042", "1.5", "3-4"]
)
def test_a_name_stays_text_in_a_spreadsheet_and_stays_a_path(name):
    (row,) = parse_csv(
        format_scan(publish_results(create_result(name, 5.0, {1: 0.9}, camera_name="=2")), "csv")
    )
    assert (row["path"], row["camera"]) == (f"./{name}", "'=2")


def test_a_name_stays_in_one_cell_where_semicolons_separate_cells():
    line = format_scan(publish_results(create_result('a;=1+1,".mp4', 5.0, {1: 0.9})), "csv").splitlines()[1]
    assert len(next(csv.reader([line], delimiter=";"))) == 1


@pytest.mark.parametrize(
    ("item", "kind", "text"),
    [
        (Event(61, 61.5, 63, 0.9), "crash", "crash 1:01.0 to 1:03.0  score 0.90"),
        (Gap(61, 63, Problem.parse("lost\nit")), "unread", "not scored 1:01.0 to 1:03.0: lost\\nit"),
        (Score(61, 0.25), "score", "1:01.0  score 0.2500"),
    ],
)
def test_a_live_item_is_one_line(item, kind, text):
    lines = {format: format_live_item(item, format, "camera") for format in FORMATS}
    assert not any("\n" in line for line in lines.values())
    assert lines["text"] == text
    fields = item.to_json() if isinstance(item, Gap) else vars(item)
    assert json.loads(lines["json"]).items() >= {"path": "camera", "kind": kind, **fields}.items()
    (row,) = parse_csv(f"{CSV_HEADER}\n{lines['csv']}")
    assert (row["kind"], row["start"]) == (kind, "61.0")


def test_candidates_and_flagged_recordings_follow_the_crashes_and_are_not_counted():
    front, rear = align_cameras(
        CRASH, create_result("card/a_R.mp4", 60.0, {41.5: 0.6}, recorded_at=CRASH.recorded_at)
    )
    scan = publish_results(create_result("card/RO/e.mp4", 10.0), add_candidate(NEGATIVE, 5), front, rear)
    text = format_scan(scan, "text")
    assert [line.split()[0] for line in text.splitlines() if " to " in line] == [
        "crash",
        "candidate",
        "flagged",
    ]
    assert "  also in card/a_R.mp4 at 0:41.5" in text
    assert text.splitlines()[-1] == (
        "1 possible crash found in 3 min 10 s of footage (4 videos). Also 1 candidate, 1 flagged recording. "
        "Everything was read."
    )
    assert [row["kind"] for row in parse_csv(format_scan(scan, "csv"))] == [
        "crash",
        "crash",
        "candidate",
        "flagged",
    ]
    result = json.loads(format_scan(scan, "json"))
    assert [incident["kind"] for incident in result["incidents"]] == ["crash", "candidate", "flagged"]
    assert (result["videos"][1]["events"], result["videos"][1]["candidates"][0]["start"]) == ([], 5)


def test_a_clock_without_seconds_is_given_to_the_minute():
    start = datetime(2026, 5, 1, 12)
    result = replace(CRASH, recorded_at=start, clock=Clock(start, "filename", 60.0))
    assert "at about 2026-05-01 12:00\n" in format_scan(publish_results(result), "text")


def test_a_dismissed_crash_is_only_counted_in_text():
    scan = publish_results(CRASH)
    scan = replace(scan, incidents=(replace(scan.incidents[0], verdict="dismissed"),))
    assert format_scan(scan, "text") == (
        "No crashes found in 1 min of footage (1 video). Also 1 dismissed incident. Everything was read."
    )


def test_new_only_without_incidents_still_names_unread_footage():
    scan = replace(publish_results(CRASH, UNREADABLE), incidents=(), new_only=True)
    assert format_scan(scan, "text") == "card/c.mp4\n  unreadable: no index"
    assert [row["kind"] for row in parse_csv(format_scan(scan, "csv"))] == ["unread"]


def test_parking_recordings_share_one_entry_in_text_and_have_a_row_each_in_csv():
    gaps = (Gap(0, 60, Problem(ProblemKind.LOW_FRAME_RATE)),)
    results = [
        create_result(f"card/Parking/{index}.mp4", 60.0, status="partial", problem="1 fps", gaps=gaps)
        for index in range(90)
    ]
    scan = publish_results(NEGATIVE, *results)
    assert format_scan(scan, "text").splitlines()[:-2] == [
        "90 parking-mode or time-lapse recordings in card/Parking",
        "  partial: 1 h 30 min at a frame rate too low to score",
    ]
    assert len(parse_csv(format_scan(scan, "csv"))) == 90
