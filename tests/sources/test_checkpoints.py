import pytest

from od_edgetpu.errors import InputError
from od_edgetpu.sources.checkpoints import find_checkpoint

INDEX = b"table" + bytes.fromhex("57fb808b247547db")


def write_checkpoints(folder, *names, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / f"{name}.index").write_bytes(INDEX)
        for shard in range(shards):
            (folder / f"{name}.data-{shard:05}-of-{shards:05}").write_bytes(b"weights")


@pytest.fixture
def folder(tmp_path):
    write_checkpoints(tmp_path / "run [1]", "ckpt-9", "ckpt-10", "ckpt-2")
    return tmp_path / "run [1]"


@pytest.mark.parametrize(
    "state, expected",
    [
        (None, "ckpt-10"),
        ("", "ckpt-10"),
        ('model_checkpoint_path: "ckpt-9"\r\nall_model_checkpoint_paths: "ckpt-2"', "ckpt-9"),
        ('model_checkpoint_path: "ckpt-11"', "ckpt-10"),
        ('model_checkpoint_path: "/content/training/ckpt-2"', "ckpt-2"),
        (r'model_checkpoint_path: "C:\\runs\\ckpt-2"', "ckpt-2"),
    ],
)
def test_the_state_file_is_followed_unless_it_is_stale(folder, state, expected):
    if state is not None:
        (folder / "checkpoint").write_text(state)
    assert find_checkpoint(None, folder / "pipeline.config") == folder / expected


@pytest.mark.parametrize("name", ["ckpt-9", "ckpt-9.index", "ckpt-9.data-00000-of-00001", "checkpoint", "."])
def test_every_way_to_name_a_checkpoint(folder, tmp_path, name):
    (folder / "checkpoint").write_text('model_checkpoint_path: "ckpt-9"')
    assert find_checkpoint(folder / name, tmp_path / "pipeline.config") == folder / "ckpt-9"


def test_an_exported_model_keeps_it_in_a_subfolder(tmp_path):
    write_checkpoints(tmp_path / "checkpoint", "ckpt-0", shards=2)
    assert find_checkpoint(None, tmp_path / "pipeline.config") == tmp_path / "checkpoint" / "ckpt-0"


def test_no_checkpoint_names_the_flag(tmp_path):
    with pytest.raises(InputError, match=r"no checkpoint.*--checkpoint"):
        find_checkpoint(None, tmp_path / "pipeline.config")


def test_a_wrong_number_lists_the_right_ones(folder):
    with pytest.raises(InputError, match="has ckpt-2, ckpt-9, ckpt-10;"):
        find_checkpoint(folder / "ckpt-3", folder / "pipeline.config")


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("ckpt-1.index", INDEX[:-1], "truncated"),
        ("ckpt-1.index", b"", "empty"),
        ("ckpt-1.data-00001-of-00002", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("ckpt-1.data-00000-of-00002", None, "missing"),
    ],
)
def test_a_damaged_newest_checkpoint_is_not_swapped_for_an_older_one(tmp_path, name, content, cause):
    write_checkpoints(tmp_path, "ckpt-0", "ckpt-1", shards=2)
    if content is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        find_checkpoint(tmp_path, tmp_path / "pipeline.config")
