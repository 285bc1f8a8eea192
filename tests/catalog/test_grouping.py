import random
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from tests.incidents import add_candidate, align_cameras, describe_views, mark_copy, publish_results
from tests.scans import create_result

NOON = datetime(2026, 5, 14, 12)


def create_camera_result(letter, delay=0, duration=60.0, crashes=(), directory="card", **fields):
    clock = NOON + timedelta(seconds=delay)
    path = f"{directory}/{clock:%Y_%m%d_%H%M%S}_{letter}.MP4"
    return create_result(path, duration, crashes, recorded_at=clock, **fields)


def test_three_cameras_give_one_incident_even_if_one_saw_nothing():
    results = align_cameras(
        create_camera_result("F", 0, crashes={20: 0.8}),
        create_camera_result("R", 1, crashes={20.5: 0.9}),
        create_camera_result("I", 2),
    )
    (incident,) = publish_results(*results).incidents
    assert (incident.kind, incident.score, incident.vehicle) == ("crash", 0.9, "card")
    assert [(view.camera_name, view.start, view.score) for view in incident.views] == [
        ("rear", 20.5, 0.9),
        ("front", 20, 0.8),
        ("cabin", 19.5, None),
    ]


def test_close_events_of_one_camera_stay_apart_and_each_takes_the_nearest_view():
    results = align_cameras(
        create_camera_result("F", crashes={20: 0.9, 23.2: 0.8}), create_camera_result("R", crashes={23: 0.7})
    )
    incidents = publish_results(*results).incidents
    assert [[view.score for view in incident.views] for incident in incidents] == [[0.9, None], [0.8, 0.7]]


def test_a_view_is_found_across_a_file_boundary():
    front, rear = align_cameras(create_camera_result("F", crashes={59: 0.9}), create_camera_result("R", -30))
    next_rear = create_camera_result("R", 20, crashes={39.5: 0.7}, follows=rear.path, overlap=10.0)
    (incident,) = publish_results(front, rear, next_rear).incidents
    assert describe_views(incident) == [(front.path.name, 59), (next_rear.path.name, 39.5)]


def test_a_candidate_in_one_camera_is_a_view_of_the_crash_in_another():
    front, rear = align_cameras(create_camera_result("F", crashes={20: 0.6}), create_camera_result("R"))
    incidents = publish_results(front, add_candidate(add_candidate(rear, 20.4), 40)).incidents
    assert [(incident.kind, len(incident.views)) for incident in incidents] == [
        ("crash", 2),
        ("candidate", 2),
    ]


def test_vehicles_stay_apart_at_the_same_clock_time():
    van = create_camera_result("F", crashes={20: 0.9}, directory="fleet/van/DCIM")
    truck = create_camera_result("R", crashes={20: 0.8}, directory="fleet/truck/DCIM")
    incidents = publish_results(
        *align_cameras(van, truck), paths=["fleet/van", "fleet/truck/../truck"]
    ).incidents
    assert [(incident.vehicle, len(incident.views)) for incident in incidents] == [("van", 1), ("truck", 1)]


def test_a_locked_copy_is_a_view_and_is_not_flagged():
    original = create_camera_result("F", crashes={20: 0.9})
    copy = mark_copy(create_camera_result("F", 10, 20.0, directory="card/RO"), original, 10)
    (incident,) = publish_results(copy, original, paths=["card"]).incidents
    assert describe_views(incident) == [(original.path.name, 20), (copy.path.name, 10)]
    assert (incident.kind, incident.flag_reason, incident.views[1].is_redundant) == ("crash", "locked", True)


@pytest.mark.parametrize(
    ("directory", "kinds"), [("card/RO", ["flagged"]), ("card/101SAVED", []), ("card", [])]
)
def test_only_a_recording_locked_for_an_impact_is_flagged(directory, kinds):
    results = align_cameras(*(create_camera_result(letter, 0, 10.0, directory=directory) for letter in "FR"))
    scan = publish_results(*results)
    assert [incident.kind for incident in scan.incidents] == kinds
    assert not scan.events
    for incident in scan.incidents:
        assert [(view.camera_name, view.start, view.end) for view in incident.views] == [
            ("front", 0, 10),
            ("rear", 0, 10),
        ]


@pytest.mark.parametrize(("crashes", "kind"), [({}, "flagged"), ({30: 0.9}, "crash")])
def test_consecutive_locked_files_are_one_incident(crashes, kind):
    first = create_camera_result("F", directory="card/RO")
    second = create_camera_result("F", 60, crashes=crashes, directory="card/RO", follows=first.path)
    third = create_camera_result("F", 120, directory="card/RO", follows=second.path)
    assert [incident.kind for incident in publish_results(first, second, third).incidents] == [kind]


def test_the_id_depends_on_neither_path_nor_order_nor_threshold_nor_vehicle():
    def get_ids(directory, shuffle_seed, is_strict=False, **options):
        results = align_cameras(
            *(
                create_camera_result(letter, crashes={20: 0.9, 40: 0.7}, directory=directory)
                for letter in "FRI"
            )
        )
        if is_strict:
            results = [
                replace(
                    result,
                    events=(replace(result.events[0], start=20.1, end=20.4),),
                    candidates=result.events[1:],
                )
                for result in results
            ]
        random.Random(shuffle_seed).shuffle(results)
        return [incident.id for incident in publish_results(*results, **options).incidents]

    expected = get_ids("card", 0)
    assert len(set(expected)) == 2
    assert (
        get_ids("/media/other", 1)
        == get_ids("card", 5, is_strict=True)
        == get_ids("card", 3, vehicle="van")
        == expected
    )


@pytest.mark.parametrize("seed", range(5))
def test_every_event_is_in_exactly_one_incident(seed):
    generator = random.Random(seed)
    results = align_cameras(
        *(
            create_camera_result(
                letter,
                generator.randint(0, 2),
                crashes={
                    3.5 * slot + generator.random() / 4: generator.uniform(0.5, 1)
                    for slot in generator.sample(range(16), 6)
                },
            )
            for letter in "FRI"
        )
    )
    incidents = publish_results(*results).incidents
    found = [(view.path, view.start) for incident in incidents for view in incident.views if view.score]
    assert sorted(found) == sorted(
        (result.path, event.start) for result in results for event in result.events
    )
    assert all(
        len({view.camera_name for view in incident.views}) == len(incident.views) for incident in incidents
    )


@pytest.mark.parametrize("file_count", [1, 2])
def test_a_flagged_incident_spans_all_consecutive_locked_files(file_count):
    results = [create_camera_result("F", -60)]
    for index in range(file_count):
        results.append(create_camera_result("F", 60 * index, directory="card/RO", follows=results[-1].path))
    (incident,) = publish_results(*results, paths=["card"]).incidents
    assert [(view.path, view.start, view.end) for view in incident.views] == [
        (results[1].path, 0, 60 * file_count)
    ]


def test_locked_copies_of_consecutive_files_are_one_incident():
    first = create_camera_result("F")
    second = create_camera_result("F", 60, follows=first.path)
    copies = [
        mark_copy(create_camera_result("F", delay, directory="card/RO"), original, 0)
        for delay, original in ((0, first), (60, second))
    ]
    (incident,) = publish_results(first, second, *copies, paths=["card"]).incidents
    view = incident.views[0]
    assert (incident.kind, view.path, view.start, view.end) == ("flagged", first.path, 0, 120)
