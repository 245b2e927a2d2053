"""The results table, for a terminal, Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

LOSS_MARK = "*"
LOSS_NOTE = f"{LOSS_MARK} This recognizer, or one of its family, was in the model's loss, so the result is optimistic."
# The heading and the decimal count of each metric.
METRIC_FORMATS = {
    "psnr_y": ("PSNR-Y", 2),
    "ssim_y": ("SSIM-Y", 4),
    "psnr_rgb": ("PSNR-RGB", 2),
    "ssim_rgb": ("SSIM-RGB", 4),
    "lpips": ("LPIPS", 4),
    "identity_similarity": ("Identity", 3),
    "rank1": ("Rank-1 %", 2),
    "rank5": ("Rank-5 %", 2),
    "fnir_at_fpir_1e-2": ("Open-set miss %", 2),
    "eer": ("EER %", 2),
    "auc": ("AUC", 4),
    "tar_at_far_1e-2": ("TAR@1e-2 %", 2),
    "tar_at_far_1e-3": ("TAR@1e-3 %", 2),
    "tar_at_far_1e-4": ("TAR@1e-4 %", 2),
    "false_match_rate": ("FMR %", 3),
    "pair_accuracy": ("Pair accuracy %", 2),
}
SHORT_METRICS = (
    "psnr_y",
    "ssim_y",
    "lpips",
    "identity_similarity",
    "rank1",
    "eer",
    "false_match_rate",
    "pair_accuracy",
)
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "×": r"$\times$"}
)


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_column_count: int = 1  # The other columns are numbers.
    notes: Sequence[str] = ()


def format_value(metric: str, value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{value:{sign}z.{METRIC_FORMATS[metric][1]}f}"


def list_test_sets(metrics: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return list(metrics["test_sets"].values()) if "test_sets" in metrics else [metrics]


def format_protocol_line(protocol: Mapping[str, Any]) -> str:
    scale = f" {protocol['scale']}×" if protocol["scale"] else ""
    gallery = f", {protocol['gallery_subject_count']} gallery subjects" if protocol["gallery_subject_count"] else ""
    line = (
        f"{protocol['data']} {protocol['test_set']}, {protocol['degradation']}{scale}: {protocol['probe_count']} probes"
    )
    return f"{line}{gallery}." + ("" if gallery else f" {protocol['description']}")


def iterate_result_rows(metrics: Mapping[str, Any]) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    """Yield the labels and the values of each test set, group, recognizer and model."""
    test_sets = list_test_sets(metrics)
    for test_set in test_sets:
        protocol, groups = test_set["protocol"], test_set.get("groups", {})
        for group, section in [("(all)", protocol | test_set), *groups.items()]:
            labels = {"Test set": protocol["test_set"]} if len(test_sets) > 1 else {}
            if "groups" in test_set:
                labels |= {
                    "Group": group,
                    "Subjects / probes": "{probe_subject_count} / {probe_count}".format(**section),
                }
            for recognizer in protocol["recognizers"]:
                for model, result in section["results"].items():
                    values = result["recognizers"][recognizer]
                    names = {"Model": model, "Recognizer": recognizer + LOSS_MARK * values["is_in_loss"]}
                    merged = {key: result[key] | values[key] for key in ("intervals", "difference_from_bicubic")}
                    yield labels | names, result | values | merged


def build_results_table(metrics: Mapping[str, Any], names: Sequence[str] = SHORT_METRICS) -> Table:
    """Return the columns of `names` that have a value."""
    rows = list(iterate_result_rows(metrics))
    names = [name for name in names if any(values.get(name) is not None for _, values in rows)]
    notes = [format_protocol_line(test_set["protocol"]) for test_set in list_test_sets(metrics)]
    notes += [
        f"{name}: {count:,} training images."
        for name, model in metrics["protocol"]["models"].items()
        if (count := model.get("training_image_count"))
    ]
    return Table(
        [*rows[0][0], *(METRIC_FORMATS[name][0] for name in names)],
        [[*labels.values(), *(format_value(name, values.get(name)) for name in names)] for labels, values in rows],
        len(rows[0][0]),
        notes + [LOSS_NOTE] * any(values["is_in_loss"] for _, values in rows),
    )


def make_printable(text: str) -> str:
    """Replace line breaks, control characters and undecodable bytes."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_text_table(table: Table) -> str:
    rows = [[make_printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<" * table.text_column_count + ">" * (len(widths) - table.text_column_count)
    lines = ["  ".join(map("{:{}{}}".format, row, alignments, widths)) for row in rows]
    return "\n".join([*lines, *map(make_printable, table.notes)])


def format_results_table(metrics: Mapping[str, Any]) -> str:
    """Return the short table that the commands print."""
    return format_text_table(build_results_table(metrics))


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?=\D)", r"\\\g<0>", make_printable(text))


def format_markdown_table(table: Table) -> str:
    header, *rows = ([escape_markdown(cell) for cell in row] for row in (table.header, *table.rows))
    rule = ["---" if index < table.text_column_count else "---:" for index in range(len(header))]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n\n".join(["\n".join(lines), *map(escape_markdown, table.notes)]) + "\n"


def escape_latex(text: str) -> str:
    return make_printable(text).translate(LATEX_ESCAPES).replace("–", "--")


def format_latex_table(table: Table) -> str:
    """Return a `table` environment, which needs the booktabs package."""
    header, *rows = (" & ".join(map(escape_latex, row)) + r" \\" for row in (table.header, *table.rows))
    columns = "l" * table.text_column_count + "r" * (len(table.header) - table.text_column_count)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{escape_latex(' '.join(table.notes))}}}"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])
