import crash_tf


def test_the_demo_finds_its_crash_and_its_sensor_impact(cli, tmp_path):
    result = cli("demo", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "20260514_175844_F.MP4" in result.stdout
    crash, *others = crash_tf.list_incidents(tmp_path / "evidence")
    assert crash.kind == "crash"
    assert abs(crash.views[0].start - 6.4) < 1
    assert sorted(view.camera_name for view in crash.views) == ["front", "rear"]
    assert (round(crash.speed_before_kmh), round(crash.speed_after_kmh)) == (43, 0)
    assert [(incident.kind, f"{incident.wall_clock:%H:%M:%S}") for incident in others] == [
        ("flagged", "08:12:08")
    ]
