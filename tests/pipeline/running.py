import subprocess
import sys

from od_edgetpu.commands.dispatch import dispatch
from od_edgetpu.runtime import start_interpreter


def _arguments(flags):
    return [f"--{name}={value}" for name, value in flags.items() if value is not None]


def status_of(command, flags, **changes):
    return dispatch([command, *_arguments({**flags, **changes})])


def run_command(command, status=0, **flags):
    """In a process of its own, as from a terminal."""
    done = subprocess.run(
        [sys.executable, "-m", f"od_edgetpu.{command}", *_arguments(flags)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def invoke(interpreter, pixels):
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels[None])
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"])[0] for output in interpreter.get_output_details()]


def open_model(folder):
    return start_interpreter((folder / "model.tflite").read_bytes())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
