import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from od_edgetpu.errors import InputError
from od_edgetpu.graph import flatbuffer
from od_edgetpu.sources.tensorflow_convert import to_flatbuffer
from od_edgetpu.sources.tensorflow_process import TensorFlowProcessError, call_in_tensorflow_process, notify_parent


def chatter(word):
    print("noise", end="")
    os.write(2, b"native noise \xff")
    notify_parent(word)
    return word * 2, os.getenv("CUDA_VISIBLE_DEVICES"), os.getenv("TF_USE_LEGACY_KERAS")


def refuse():
    raise InputError("model.h5: no good.")


def crash():
    print("flood\n" * 1000)
    raise KeyError("the cause")


def be_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def hold_open(fifo):
    with Path(fifo).open("wb"):
        threading.Event().wait(60)
        Path(fifo).with_name("survived").touch()


def convert_two_functions():
    import tensorflow as tf

    image, weight = tf.TensorSpec([1, 4, 4, 3]), tf.Variable(2.0)
    good = to_flatbuffer(tf.function(lambda x: [x[..., :2] * weight, x + 1, x[..., :1]]).get_concrete_function(image))
    with pytest.raises(InputError) as refusal:
        to_flatbuffer(tf.function(lambda x: tf.linalg.inv(x[:, :3, :3])).get_concrete_function(image))
    return good, str(refusal.value), tf.keras.layers.Layer.__module__


def test_only_the_result_and_notices_come_back(capfd, monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    assert call_in_tensorflow_process(chatter, "né", legacy_keras=False) == ("néné", "-1", None)
    assert tuple(capfd.readouterr()) == ("", "né\n")


def test_an_input_error_is_raised_again():
    with pytest.raises(InputError, match=r"^model\.h5: no good\.$"):
        call_in_tensorflow_process(refuse)


def test_a_crash_shows_the_end_of_the_log():
    with pytest.raises(TensorFlowProcessError, match=r"KeyError: 'the cause'$") as failure:
        call_in_tensorflow_process(crash)
    assert len(str(failure.value).splitlines()) < 30


def test_a_killed_child_points_to_memory():
    with pytest.raises(TensorFlowProcessError, match="signal 9, perhaps for lack of memory"):
        call_in_tensorflow_process(be_killed)


def test_the_child_ends_when_its_parent_is_killed(tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    code = f"import sys, {__name__} as t; t.call_in_tensorflow_process(t.hold_open, sys.argv[1])"
    environment = {**os.environ, "TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", code, fifo], env=environment) as parent, fifo.open("rb") as held:
        parent.kill()
        held.read()  # returns once the child is gone
    assert not (tmp_path / "survived").exists()


def test_conversion_keeps_the_output_order_and_names_what_it_lacks():
    content, refusal, keras_module = call_in_tensorflow_process(convert_two_functions)
    assert [tensor.shape[-1] for tensor in flatbuffer.read(content).outputs] == [2, 3, 1]
    assert "TFLite lacks: MatrixInverse." in refusal
    assert ".engine." in keras_module  # Keras 3 has no such module
