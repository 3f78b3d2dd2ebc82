import json
import subprocess
import sys

import pytest


def run_python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def report(folder):
    return json.loads((folder / "report.json").read_text())


def curve(run_folder, tag):
    """{step: value} as TensorBoard reads it."""
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    events = EventAccumulator(str(run_folder)).Reload().Tensors(tag)
    return {event.step: float(make_ndarray(event.tensor_proto)) for event in events}


def assert_curves_match_reports(log_dir, tag, folders):
    for model in ("int8", "float"):
        expected = {
            step: report(path)["verification"]["accuracy"][f"{model}_map"] / 100 for step, path in folders.items()
        }
        assert curve(log_dir / f"edgetpu_{model}", tag) == pytest.approx(expected)
