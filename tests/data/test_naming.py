from od_edgetpu.data.naming import naming_warnings

NAMES = ["person", "bicycle", "car", "motorcycle", "bus", "train", "truck", "boat", "potted plant"]


def test_a_few_synonyms_pass():
    labels = [{"motorcycle": "motorbike", "potted plant": "pottedplant"}.get(name, name) for name in NAMES]
    assert naming_warnings(enumerate(NAMES), "The records", labels) == []


def test_one_swap_among_many_names_is_a_warning():
    (warning,) = naming_warnings(enumerate(NAMES), "The records", [*NAMES[:6], "boat", "truck", NAMES[8]])
    assert "id 7 (from 1) is 'truck' there, but 'boat'" in warning
