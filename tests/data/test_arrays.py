import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from od_edgetpu import InputError
from od_edgetpu.data.source import open_source
from od_edgetpu.options import Size
from od_edgetpu.preprocessing import Preprocessing
from tests.data.writers import scene

IMAGES = np.stack([scene(seed, 16)[:12] for seed in range(3)])
SIZE = Size(16, 12)
CENTRED = Preprocessing((127.5,) * 3, (127.5,) * 3)


def normalised(preprocessing):
    return np.concatenate([preprocessing.apply(image) for image in IMAGES])


def sample(path, preprocessing, size=SIZE):
    return open_source([str(path)], preprocessing).sample(10, 0, size).in_source_order()


WRITERS = {
    "bin": lambda folder, x: [image.tofile(folder / f"{n}.bin") for n, image in enumerate(x)],
    "npy": lambda folder, x: [np.save(folder / f"{n}", np.asfortranarray(image)) for n, image in enumerate(x)],
    "batch": lambda folder, x: np.save(folder / "a", x.astype(">f8")),
    "nchw": lambda folder, x: np.save(folder / "a", x.transpose(0, 3, 1, 2)),
    "npz": lambda folder, x: np.savez_compressed(folder / "a", a=x[:2], labels=np.arange(3), b=x[2]),
}


@pytest.mark.parametrize("form", WRITERS)
def test_normalised_arrays_become_the_original_bytes(tmp_path, form):
    preprocessing = Preprocessing((104, 117, 124), (57, 58, 59), "bgr")
    WRITERS[form](tmp_path, normalised(preprocessing))
    found = sample(tmp_path, preprocessing)
    np.testing.assert_array_equal([example.pixels for example in found], IMAGES)
    assert found.warnings == []


def test_byte_arrays_need_no_scale(tmp_path):
    np.save(tmp_path / "a", IMAGES)
    np.testing.assert_array_equal([example.pixels for example in sample(tmp_path, None)], IMAGES)


@pytest.mark.parametrize("known", [None, Preprocessing(assumed=True)])
@pytest.mark.parametrize(
    "made, flags", [(CENTRED, "--mean=127.5 --std=127.5"), (Preprocessing(), "--mean=0 --std=255")]
)
def test_an_unknown_scale_is_refused_with_a_suggestion(tmp_path, known, made, flags):
    WRITERS["bin"](tmp_path, normalised(made))
    with pytest.raises(InputError, match=f"probably {flags}"):
        sample(tmp_path, known)


@pytest.mark.parametrize("wrong", [Preprocessing(), Preprocessing(std=(1, 1, 1))])
def test_a_scale_that_cannot_be_right_is_refused(tmp_path, wrong):
    WRITERS["bin"](tmp_path, normalised(CENTRED))
    with pytest.raises(InputError, match=r"images run from 0 to 255.*--mean=127.5"):
        sample(tmp_path, wrong)


def test_a_scale_that_uses_half_the_range_is_doubted(tmp_path):
    WRITERS["bin"](tmp_path, normalised(Preprocessing()))
    assert "pixels from 128 to 255" in sample(tmp_path, CENTRED).warnings[0]


@pytest.mark.parametrize("size, cause", [(None, "--image_size"), (Size(8, 6), "has 2,304 bytes")])
def test_bin_files_need_their_own_size(tmp_path, size, cause):
    WRITERS["bin"](tmp_path, normalised(CENTRED))
    with pytest.raises(InputError, match=cause):
        sample(tmp_path, CENTRED, size)


def test_pickled_and_damaged_arrays_are_refused(tmp_path):
    np.save(tmp_path / "objects", np.empty((4, 4, 3), object))
    np.save(tmp_path / "cut", IMAGES)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-5])
    (tmp_path / "text.npz").write_text("not an archive")
    for name, cause in {"objects.npy": "not pickled", "cut.npy": "truncated", "text.npz": "not a NumPy"}.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            sample(tmp_path / name, CENTRED)


@given(st.sampled_from([np.save, np.savez, np.savez_compressed]), st.integers(-90, 200), st.integers(1, 255))
def test_a_damaged_header_gives_images_or_an_input_error(tmp_path_factory, save, position, change):
    stream = io.BytesIO()
    save(stream, IMAGES)
    content = bytearray(stream.getvalue())
    content[position] ^= change
    path = tmp_path_factory.mktemp("arrays") / ("a.npy" if save is np.save else "a.npz")
    path.write_bytes(content)
    try:
        assert {(example.pixels.shape[2], example.pixels.dtype.name) for example in sample(path, CENTRED)} == {
            (3, "uint8")
        }
    except InputError as error:
        assert path.name in str(error)
