import pytest
from hypothesis import given
from hypothesis import strategies as st

from od_edgetpu.errors import InputError
from od_edgetpu.sources.darknet.cfg import MAX_SECTIONS, read_sections
from tests.sources.darknet.models import YOLO, write_model
from tests.sources.detectors import load

WORDS = st.text("abcxyz_019", min_size=1, max_size=6)
SECTIONS = st.lists(st.tuples(WORDS, st.dictionaries(WORDS, st.text("0123456789.,-", max_size=8), max_size=3)))
GAPS = st.sampled_from(["", " ", "\t", "\u00a0"])
ENDS = st.sampled_from(["\n", "\r\n", " # a=b [c]\n", "\n\n; é\r\n"])
VALUES = st.sampled_from(["0", "1", "2", "3", "-1", "-9", "0.5", "1,2", "", ",", "x", "nan", "1e9", "4096"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cfg")


@given(SECTIONS, GAPS, ENDS, st.sampled_from([str, str.upper]), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_spacing_comments_case_and_line_ends_change_nothing(folder, sections, gap, end, case, encoding):
    sections, lines = [("net", {}), *sections], []
    for kind, values in sections:
        lines += [f"{gap}[{kind}]", *(f"{key}{gap}={gap}{value}" for key, value in values.items())]
    (folder / "a.cfg").write_bytes(case(end.join(lines)).encode(encoding))
    assert [(section.kind, section.values) for section in read_sections(folder / "a.cfg")] == sections


@given(st.data())
def test_a_cfg_with_any_values_is_built_or_refused_by_name(folder, data):
    cfg = write_model(
        folder,
        "[conv] filters=4 size=3 stride=2 pad=1 groups=1 dilation=1 [maxpool] size=2 stride=2 padding=1 [upsample] "
        f"stride=2 [shortcut] from=0 [route] layers=-1,0 groups=2 group_id=1 {YOLO} scale_x_y=1 new_coords=0",
    )
    lines = cfg.read_text().split()
    for at, value in data.draw(st.dictionaries(st.sampled_from(range(len(lines))), VALUES, max_size=2)).items():
        lines[at] = f"{lines[at].partition('=')[0]}={value}"
    cfg.write_text("\n".join(lines))
    try:
        detector, _ = load(cfg)
    except InputError as error:
        assert str(error).startswith(str(folder / "tiny."))
    else:
        detector.graph.validate()
        assert detector.graph.outputs[0].shape[3] == 14


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[net]\nwidth 416\n", "line 2: expected"),
        (b"width=416\n[net]", "line 1: expected"),
        (b"[metadata]\nname=setup", "starts with .net."),
        (b"[net]\n\xff", "not UTF-8"),
        (b"[net]\n" * (MAX_SECTIONS + 1), "at most"),
    ],
    ids=range(5),
)
def test_a_syntax_error_is_named(tmp_path, content, cause):
    (tmp_path / "a.cfg").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_sections(tmp_path / "a.cfg")


def test_the_first_of_a_repeated_key_counts(tmp_path):
    (tmp_path / "a.cfg").write_text("[net]\nwidth=1\nwidth=2")
    assert read_sections(tmp_path / "a.cfg")[0].integer("width") == 1
