"""The content of metrics.json as tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fsr.reporting.tables import Table, format_text_table

LOSS_MARK = "*"
LOSS_NOTE = f"{LOSS_MARK} This recognizer, or one of its family, was in the model's loss, so the result is optimistic."
INTERVAL_NOTE = (
    "Small print gives 95% intervals from a bootstrap over subjects. FMR is the false match rate at the threshold "
    "that gives 0.1% on the originals. A dash is undefined, or has too few impostor scores."
)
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


def build_results_table(
    metrics: Mapping[str, Any], names: Sequence[str] = SHORT_METRICS, *, has_intervals: bool = False
) -> Table:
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
        [
            [
                *labels.values(),
                *(
                    format_estimate(name, values.get(name), values["intervals"].get(name) if has_intervals else None)
                    for name in names
                ),
            ]
            for labels, values in rows
        ],
        len(rows[0][0]),
        notes + [LOSS_NOTE] * any(values["is_in_loss"] for _, values in rows),
    )


def format_results_table(metrics: Mapping[str, Any]) -> str:
    """Return the short table that the commands print."""
    return format_text_table(build_results_table(metrics))


def format_estimate(metric: str, value: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    """Return `value` and, on a second line, its interval."""
    limits = " to ".join(format_value(metric, limit, sign) for limit in interval or ())
    return f"{format_value(metric, value, sign)}\n{limits}".rstrip()


def build_difference_table(metrics: Mapping[str, Any]) -> Table:
    rows = [(labels, values["difference_from_bicubic"]) for labels, values in iterate_result_rows(metrics)]
    names = [name for name in SHORT_METRICS if any(name in differences for _, differences in rows)]
    cells = [
        [
            *labels.values(),
            *(format_estimate(name, **differences[name], sign="+") if name in differences else "–" for name in names),
        ]
        for labels, differences in rows
        if differences
    ]
    note = "Both models are scored on the same resamples. An interval that includes 0 shows no difference."
    return Table([*rows[0][0], *(METRIC_FORMATS[name][0] for name in names)], cells, len(rows[0][0]), [note])


def build_complexity_table(metrics: Mapping[str, Any]) -> Table:
    costs = {name: result["complexity"] for name, result in metrics["results"].items() if "complexity" in result}
    rows = [[name, *(f"{value:,.0f}" for value in cost.values())] for name, cost in costs.items()]
    note = f"Measured on {metrics['protocol']['device']}. Parameters include stored dictionaries."
    return Table(["Model", "Parameters", "Multiply-adds an image", "Images a second"], rows, 1, [note])


def build_sweep_table(metrics: Mapping[str, Any]) -> Table:
    names = ("psnr_y", "ssim_y", "identity_similarity", "rank1", "eer")
    rows = [
        [
            *(test_set["protocol"]["test_set"], point["degradation"], model),
            *(str(point["scale"] or "–"), str(point["shift"])),
            *(format_value(name, result[name]) for name in names),
        ]
        for test_set in list_test_sets(metrics)
        for point in test_set.get("sweep", [])
        for model, result in point["results"].items()
    ]
    header = ["Test set", "Degradation", "Model", "Scale", "Shift (px)", *(METRIC_FORMATS[name][0] for name in names)]
    return Table(header, rows, 3, [f"The recognizer is {next(iter(metrics['protocol']['recognizers']))}."])


def build_report_tables(metrics: Mapping[str, Any]) -> dict[str, Table]:
    """Return the tables of report.html that have rows, by their headings."""
    further_metrics = [name for name in METRIC_FORMATS if name not in SHORT_METRICS]
    results = build_results_table(metrics, has_intervals=True)
    tables = {
        "Results": results._replace(notes=[*results.notes, INTERVAL_NOTE]),
        "Differences from bicubic": build_difference_table(metrics),
        "Further metrics": build_results_table(metrics, further_metrics, has_intervals=True)._replace(notes=()),
        "Complexity": build_complexity_table(metrics),
        "Sweep": build_sweep_table(metrics),
    }
    return {heading: table for heading, table in tables.items() if table.rows}
