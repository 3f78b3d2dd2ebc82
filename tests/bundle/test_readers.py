"""The labels, metadata and snippets, as other programs read them."""

import io
import json
import re
import time
import zipfile

import flatbuffers
import pytest
import yaml
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from od_edgetpu.bundle.labels import labels_text
from od_edgetpu.bundle.metadata import attach_metadata
from od_edgetpu.bundle.snippets import snippets
from od_edgetpu.data.labels import read_labels
from od_edgetpu.graph import flatbuffer
from tests.bundle.exports import colour_model, export, make_report


def test_awkward_names(tmp_path):
    labels = ["20 km/h", None, 'no: "caf\xe9"\\', "007"]
    report = export(tmp_path, make_report(labels=labels))
    assert (tmp_path / "labels.txt").read_text("utf-8") == '20_km/h\nclass 1\nno: "caf\xe9"\\\n007\n'
    assert read_labels(tmp_path / "label_map.pbtxt") == labels
    frigate = yaml.safe_load((tmp_path / "frigate.yaml").read_text("utf-8"))
    assert frigate["objects"]["track"] == ["20_km/h", 'no: "caf\xe9"\\', "007"]
    assert (frigate["model"]["width"], frigate["model"]["height"]) == (16, 8)
    assert "'20 km/h' is '20_km/h'" in report.summary()


@given(st.lists(st.none() | st.text("12 :#\n\r\u2028\u00b2a"), min_size=1))
def test_line_i_names_class_i_and_never_looks_numbered(labels):
    lines = labels_text(labels).splitlines()
    assert len(lines) == len(labels) and all(lines)
    for line in lines:
        first, *rest = re.split(r"[:\s]+", line, maxsplit=1)  # as pycoral splits it
        assert not (rest and first.isdigit())


def tables(table, slot):
    field = table.Offset(4 + 2 * slot)
    starts = [table.Vector(field) + 4 * index for index in range(table.VectorLen(field))] if field else []
    return [flatbuffers.Table(table.Bytes, table.Indirect(start)) for start in starts]


def name_of(table):
    return table.String(table.Pos + table.Offset(4)).decode()


@pytest.mark.parametrize(
    "kind, expected",
    [
        ("detector", [("location", []), ("category", ["labels.txt"]), ("score", []), ("number of detections", [])]),
        ("model", [("output_0", ["labels.txt"])]),
    ],
)
def test_metadata_names_each_output_and_packs_the_labels(kind, expected):
    content = attach_metadata(flatbuffer.write(colour_model(kind)), make_report(kind, resize="pad"))
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    (entry,) = model.metadata
    stored = model.buffers[entry.buffer].data.tobytes()
    assert (entry.name, stored[4:8]) == (b"TFLITE_METADATA", b"M001")
    (subgraph,) = tables(flatbuffers.Table(stored, int.from_bytes(stored[:4], "little")), 3)
    assert [(name_of(t), [name_of(file) for file in tables(t, 6)]) for t in tables(subgraph, 3)] == expected
    archive = zipfile.ZipFile(io.BytesIO(content))
    assert archive.read("labels.txt") == b"red\ngreen\nblue\n"
    assert json.loads(archive.read("preprocessing.json")) == {"resize": "pad"}


def test_metadata_depends_on_no_clock_or_path_and_replaces_itself(monkeypatch):
    first = attach_metadata(flatbuffer.write(colour_model("detector")), make_report())
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert attach_metadata(first, make_report(source={"model": "elsewhere"})) == first


@pytest.mark.parametrize(
    "kind, resize, printed",
    [
        ("detector", "stretch", "green 1.0 12.0 8.0 24.0 16.0"),
        ("detector", "pad", "green 0.75 16.0 8.0 32.0 16.0"),
        ("model", "stretch", "[(3,)]"),
    ],
)
def test_the_litert_snippet_runs(tmp_path, monkeypatch, capsys, kind, resize, printed):
    report = export(tmp_path, make_report(kind, resize=resize))
    Image.new("RGB", (48, 32), (0, 255, 0)).save(tmp_path / "image.jpg", "PNG")
    monkeypatch.chdir(tmp_path)
    exec(snippets(report)["LiteRT"], {})
    assert capsys.readouterr().out.strip() == printed
