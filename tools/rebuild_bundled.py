"""usage: python -m tools.rebuild_bundled --dataset KIND=PATH ... [--work DIR]

Rebuilds the bundled model from labelled footage with flags/cascade.cfg, and cross-validates it. It trains
one model for each fold and one on all clips. Repeat the command to resume.
"""

import shutil
import sys
from pathlib import Path

from absl import flags

from crash_tf.cli.main import run_command
from crash_tf.core.errors import UsageError
from crash_tf.core.files import write_directory_atomically, write_text
from crash_tf.records.manifest import FOLD_CHOICES, FOLDS, MANIFEST_FILE, Manifest, read_manifest
from crash_tf.scoring.model_directory import BUNDLED_DIRECTORY, INFO_FILE, SETTINGS, read_model_info
from crash_tf.training.tensorflow_loader import import_tensorflow
from tools.commands import run_crash_tf

DATASET = flags.DEFINE_multi_string("dataset", None, "Labelled footage, as for prepare.")
WORK = flags.DEFINE_string("work", "runs/bundled", "The directory for the records, models and reports.")

FLAGFILE = Path(__file__).parents[1] / "flags" / "cascade.cfg"


def calibrate_out_of_fold(records: Manifest, directories: dict[int | str, Path]) -> None:
    """Calibrates each model on the other folds' held-out outputs, so no fold sets its own thresholds."""
    import_tensorflow()
    from crash_tf.models.architectures import load_model
    from crash_tf.training.cascade import write_cascade
    from crash_tf.training.cascade_calibration import calibrate_cascade
    from crash_tf.training.cascade_inference import embed_clips
    from crash_tf.training.cascade_replay import read_replay

    models = {fold: load_model(directory) for fold, directory in directories.items()}
    held_out = {fold: embed_clips(models[fold], records, records.select("test", fold)) for fold in models}
    for fold, directory in directories.items():
        clips = [clip for other, clips in held_out.items() if other != fold for clip in clips]
        old_info = read_model_info(directory)
        fields = {name: getattr(old_info, name) for name in ("seen_groups", "seen_videos", "training")}
        info = calibrate_cascade(models[fold], clips, **fields)
        write_cascade(models[fold], info, read_replay(directory, models[fold]), directory)


def run(arguments: list[str]) -> None:
    if arguments or not DATASET.value:
        raise UsageError("give the footage as --dataset KIND=PATH")
    work, datasets = Path(WORK.value), [f"--dataset={spec}" for spec in DATASET.value]
    common = f"--flagfile={FLAGFILE}", f"--records={work / 'records'}"
    if not (work / "records" / MANIFEST_FILE).exists():
        run_crash_tf("prepare", *common, *datasets)
    directories = {fold: work / f"fold_{fold}" for fold in FOLD_CHOICES}
    for fold, directory in directories.items():
        if not (directory / INFO_FILE).exists():
            run_crash_tf("train", *common, f"--fold={fold}", f"--model={directory}")
    calibrate_out_of_fold(read_manifest(work / "records"), directories)
    with write_directory_atomically(BUNDLED_DIRECTORY) as staging:
        for path in filter(Path.is_file, directories["all"].iterdir()):
            shutil.copyfile(path, staging / path.name)
    models = [f"--model={directories[fold]}" for fold in range(FOLDS)]
    for setting in SETTINGS:
        report = run_crash_tf(
            "evaluate", *datasets, *models, f"--setting={setting}", f"--output_dir={work / setting}"
        )
        write_text(work / setting / "evaluation.txt", report)
        print(f"# {setting}\n{report}")


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
