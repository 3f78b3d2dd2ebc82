import subprocess
import sys

from od_edgetpu.commands.dispatch import dispatch
from od_edgetpu.commands.doctor import unmet_requirements
from od_edgetpu.shipped import CONFIGS
from od_edgetpu.sources.private_packages import OBJECT_DETECTION

PIP_CHECK = """\
tf-models-research-object-detection 2.8.0.post1 requires contextlib2, which is not installed.
od-edgetpu 0.1.0 requires tensorflow, which is not installed.
od-edgetpu 0.1.0 requires tqdm, which is not installed.
od-edgetpu 0.1.0 requires jinja2, which is not installed.
tensorflow-cpu 2.15.1 has requirement numpy<2.0.0,>=1.23.5; python_version > "3", but you have numpy 2.1.0.
"""


def test_only_clashes_that_matter_are_reported_with_a_remedy():
    clash, missing = unmet_requirements(PIP_CHECK)
    assert clash.endswith("you have numpy 2.1.0. Run `pip install 'numpy<2.0.0,>=1.23.5'`.")
    assert missing.endswith("`pip install jinja2 tqdm`.")


def test_a_working_installation_passes(capsys):
    assert dispatch(["doctor", "--install"]) == 0
    assert str(OBJECT_DETECTION.find()) in capsys.readouterr().out


def test_an_api_that_does_not_start_is_a_problem(tmp_path, monkeypatch, capsys):
    (tmp_path / "object_detection" / "protos").mkdir(parents=True)
    (tmp_path / "object_detection" / "__init__.py").write_text("raise ImportError('half a fork')")
    monkeypatch.syspath_prepend(tmp_path)
    assert dispatch(["doctor"]) == 2
    assert "does not start: ImportError: half a fork." in capsys.readouterr().out


def test_it_runs_with_no_dependency_installed():
    bare = subprocess.run(
        [sys.executable, "-S", "-m", "od_edgetpu", "doctor"], cwd=CONFIGS.parent, capture_output=True, text=True
    )
    assert bare.returncode == 2
    assert "Run `pip install ai-edge-litert`" in bare.stdout
