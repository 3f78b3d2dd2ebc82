import hashlib
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from od_edgetpu.errors import InputError
from od_edgetpu.sources import private_packages
from od_edgetpu.sources.private_packages import NO_INSTALL_VARIABLE, Package, cache_folder, keras_2

TOY = Package("The toy", "pinned_toy", "parts", "pinned-toy")


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """A pinned wheel, which is all that pip can see."""
    path = tmp_path / "pinned_toy-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("pinned_toy/parts/__init__.py", "ANSWER = 42")
        metadata = "Metadata-Version: 2.1\nName: pinned-toy\nVersion: 1.0\nRequires-Dist: unusable\n"
        archive.writestr("pinned_toy-1.0.dist-info/METADATA", metadata)
        archive.writestr("pinned_toy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("pinned_toy-1.0.dist-info/RECORD", "")
    (tmp_path / "pins.txt").write_text(f"pinned-toy==1.0 --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}")
    monkeypatch.setattr(private_packages, "THIRD_PARTY", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.delenv(NO_INSTALL_VARIABLE, raising=False)
    return path


def test_racing_installs_leave_one_whole_copy(wheel):
    with ThreadPoolExecutor(2) as pool:
        (folder,) = set(pool.map(Package.install, [TOY, TOY]))
    assert (folder / "parts" / "__init__.py").read_text() == "ANSWER = 42"
    assert list(cache_folder().iterdir()) == [folder.parent]
    wheel.unlink()
    assert TOY.search_path() == [str(folder.parent)]


def test_another_hash_installs_nothing(wheel):
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    with pytest.raises(InputError, match=r"pip could not install pinned-toy==1\.0.*HASHES"):
        TOY.require()
    assert list(cache_folder().iterdir()) == []


def test_installing_can_be_forbidden(wheel, monkeypatch):
    monkeypatch.setenv(NO_INSTALL_VARIABLE, "1")
    with pytest.raises(InputError, match="doctor --install"):
        TOY.require()
    assert not cache_folder().exists()


def test_the_users_copy_wins_but_a_mere_folder_does_not(wheel, tmp_path, monkeypatch):
    (tmp_path / "mine" / "pinned_toy").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "mine")
    assert TOY.find() is None
    (tmp_path / "mine" / "pinned_toy" / "parts").mkdir()
    assert (TOY.require(), TOY.search_path()) == (tmp_path / "mine" / "pinned_toy", [])


@pytest.mark.parametrize("release", range(15, 21))
def test_each_tensorflow_has_its_tf_keras(monkeypatch, release):
    versions = {"keras": "3.1.0", "tensorflow": f"2.{release}.1"}
    monkeypatch.setattr(private_packages, "installed_version", lambda name, *others: versions[name])
    (pin,) = keras_2()._pins()
    assert pin.startswith(f"tf-keras==2.{release}.")
    versions["keras"] = "2.15.0"
    assert keras_2() is None
