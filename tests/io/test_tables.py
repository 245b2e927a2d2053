import csv

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fsr.data.subjects import read_identity_file
from fsr.errors import InputError
from fsr.faces.landmarks_file import read_landmarks_file
from fsr.io.tables import write_table

reuse_directory = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
IDENTITIES = {"a/1.jpg": "José", "b/2.jpg": "007"}
POINTS = [[10.5, 20], [30, 20], [20, 30], [12, 40], [28, 40]]
names = st.text(
    st.characters(categories=["Lu", "Ll", "Nd"], max_codepoint=0x17F, include_characters=" ,;'\""), min_size=1
)


@pytest.mark.parametrize(
    "text",
    [
        "a/1.jpg José\nb/2.jpg   007\n",
        "\ufefffile,subject\r\na/1.jpg,José\r\n,\r\nb/2.jpg,007",
        "sep=;\nSubjects, 2027;;\n\nSubject ID;Notes;File name\nJosé;x;a\\1.jpg\n007 ;;./b/2.jpg\n",
        'a/1.jpg\tJose\u0301\r"b/2.jpg"\t"007\xa0"\r',
    ],
)
def test_identity_file_variants_give_the_same_subjects(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert read_identity_file(tmp_path / "list") == IDENTITIES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.jpg,1\na.jpg,2", "line 2: a.jpg is both"),
        (b"a.jpg,1\nb.jpg,Smith, John", "line 2"),
        (b"file,subject\na.jpg,", "line 2"),
        ("a.jpg,José".encode("cp1252"), "not UTF-8"),
        ("a.jpg,1".encode("utf-16-le"), "not UTF-8"),
        (b"", "no data rows"),
    ],
)
def test_ambiguous_identity_file_is_refused(tmp_path, content, message):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_identity_file(tmp_path / "list")


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg\t10.5\t20\t30\t20\t20\t30\t12\t40\t28\t40",
        "Datei;a;b;c;d;e;f;g;h;i;j\na.jpg;10,5;20;30;20;20;30;12;40;28;40",
        "1\nlefteye_x lefteye_y righteye_x righteye_y nose_x nose_y leftmouth_x leftmouth_y rightmouth_x rightmouth_y\n"
        "a.jpg 10.5  20  30 20 20 30 12 40 28 40",
        "file,x1,x2,x3,x4,x5,y1,y2,y3,y4,y5\na.jpg,10.5,30,20,12,28,20,20,30,40,40",
    ],
)
def test_landmarks_file_variants_give_the_same_points(tmp_path, text):
    (tmp_path / "list").write_text(text)
    assert read_landmarks_file(tmp_path / "list")["a.jpg"][0].tolist() == POINTS


@pytest.mark.parametrize("cells", ["nan 1 9 1 1 1 1 1 1 1", "0.1 0.2 0.3 0.2 0.2 0.3 0.1 0.4 0.3 0.4", "x " * 10])
def test_impossible_landmarks_are_refused(tmp_path, cells):
    (tmp_path / "list").write_text(f"a.jpg {cells}")
    with pytest.raises(InputError, match="line 1"):
        read_landmarks_file(tmp_path / "list")


@reuse_directory
@given(st.lists(names.map(str.strip).filter(bool), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_subject_names_survive_a_round_trip(tmp_path, subjects, delimiter):
    expected = {f"{index}.jpg": subject for index, subject in enumerate(subjects)}
    with (tmp_path / "list").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("file", "subject"), *expected.items()])
    assert read_identity_file(tmp_path / "list") == expected


@reuse_directory
@given(st.text('a.jpg 0123,;\t"\n\r-e'), st.sampled_from([read_identity_file, read_landmarks_file]))
def test_any_text_is_read_or_refused_by_name(tmp_path, text, read_file):
    (tmp_path / "list").write_text(text)
    try:
        result = read_file(tmp_path / "list")
    except InputError as error:
        result = str(error).startswith(str(tmp_path / "list"))
    assert result


def test_written_text_cannot_run_as_a_formula(tmp_path):
    write_table(tmp_path / "table.csv", ["name", "value"], [["=1+1", -2], [" @x", None]])
    assert (tmp_path / "table.csv").read_text().splitlines() == ["name,value", "'=1+1,-2", "' @x,"]
