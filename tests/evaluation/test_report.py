import csv
import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

MARKUP = "<img src=x onerror=alert(1)> $a_b$ 人"
INSPECTOR = """<iframe src="out/report.html" width="1280" onload="
const page = this.contentDocument, list = selector => [...page.querySelectorAll(selector)];
document.querySelector('pre').textContent = JSON.stringify({
  text: page.body.innerText,
  imageCount: page.images.length,
  brokenImages: list('img').filter(image => !image.naturalWidth || !image.src.startsWith('data:')).length,
  activeElements: list('script, link, iframe, [onerror]').length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
})"></iframe><pre></pre>"""


@pytest.fixture
def metrics(evaluate, create_model, face_directory):
    """A run whose model, subject and group names are markup and formulas."""
    (face_directory / "s01").rename(face_directory / f"={MARKUP}")
    create_model(f"_{MARKUP}")
    Path("groups.csv").write_text(f"subject,group\n={MARKUP},@{MARKUP}\n", "utf-8")
    data = ("data=image_directory", f"data.root={face_directory}", "split=all", "groups_file=groups.csv")
    return evaluate(*data, f"models=[_{MARKUP}.safetensors]", "sweep.scales=[2,4]")


def test_names_stay_text_in_every_output(metrics):
    with Path("out/per_image.csv").open(encoding="utf-8") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {f"'={MARKUP}", f"'@{MARKUP}", f"'={MARKUP}/02.png"} <= cells
    assert r"\textless{}img src=x onerror=alert(1)\textgreater{} \$a\_b\$" in Path("out/results.tex").read_text("utf-8")
    assert r"\<img src=x" in Path("out/results.md").read_text("utf-8")
    assert "<img src=x" not in Path("out/report.html").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_report_renders_in_a_browser(metrics, tmp_path):
    Path("inspector.html").write_text(INSPECTOR)
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--dump-dom"]
    options += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    command = ["chromium", *options, (tmp_path / "inspector.html").as_uri()]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    page = json.loads(html.unescape(re.search("<pre>(.*)</pre>", output, re.DOTALL)[1]))
    assert (page["brokenImages"], page["activeElements"], page["overflow"]) == (0, 0, 0)
    assert page["imageCount"] == 5 + 3 * 4 + 4 * 4  # Plots, ranked faces, and the highest impostor scores.
    expected = [f"@{MARKUP}", f"_{MARKUP}", "high_resolution", f"{metrics['results']['bicubic']['psnr_y']:.2f}"]
    expected += [metrics["protocol"]["models"][f"_{MARKUP}"]["weights_sha256"], "invents the detail"]
    assert [text for text in expected if text not in page["text"]] == []
