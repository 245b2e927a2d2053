import re

from hypothesis import given
from hypothesis import strategies as st

from fsr.reporting.tables import Table, format_latex_table, format_markdown_table, format_text_table

NAMES = st.text(st.sampled_from("a_*|&%$#{}[]\\~^<>`\n\x1b人 "), min_size=1)


@given(NAMES)
def test_a_name_cannot_change_the_structure_of_a_table(name):
    table = Table(["Model", "PSNR"], [[name, "1.0"]])
    assert len(format_text_table(table).splitlines()) == 2
    markdown_row = re.sub(r"\\.", "", format_markdown_table(table).splitlines()[2])
    assert markdown_row.count("|") == 3
    assert not set(markdown_row) & set("<>[]*`$\x1b")
    latex_row = format_latex_table(table).splitlines()[7]
    assert re.fullmatch(r"([a人 ]|\\[&%$#_{}]|\\text\w+\{\}|\{[][*]\})+ & 1\.0 \\\\", latex_row)


def test_numbers_are_aligned_to_the_right():
    table = Table(["Model", "PSNR"], [["face_unet", "1.0"]], notes=["A note."])
    assert format_text_table(table) == "Model      PSNR\nface_unet   1.0\nA note."
    assert format_markdown_table(table) == "| Model | PSNR |\n| --- | ---: |\n| face_unet | 1.0 |\n\nA note.\n"
