"""Describes dataset reports and model reports as lines of text."""

from typing import TYPE_CHECKING, Any

from cnasv.cli.tasks import METRIC_LABELS, TASK_DISPLAYS

if TYPE_CHECKING:
    from nas_core.schema.reports import DatasetReport

MAX_LISTED_NAMES = 5


def describe_dataset(report: "DatasetReport") -> list[str]:
    """Return the task, sizes and splits of a dataset, then its warnings and skipped files."""
    lines = [
        f"{report.task.capitalize()}: {len(report.classes):,} classes, images of "
        f"{_describe_image_sizes(report)}; {_describe_splits(report)}.",
        *filter(None, [report.layout, report.mask_reading]),
    ]
    lines += [f"Warning: {warning}" for warning in report.warnings]
    for entry in report.skipped[:MAX_LISTED_NAMES]:
        lines.append(f"Skipped {entry.file}: {entry.reason}.")
    unlisted_count = len(report.skipped) - MAX_LISTED_NAMES
    if unlisted_count > 0:
        lines.append(f"Skipped {unlisted_count:,} more; `cnasv inspect --json` lists them.")
    return lines


def _describe_image_sizes(report: "DatasetReport") -> str:
    height, width = report.usual_size
    typical_size = f"{width}×{height} pixels"
    extreme_sizes = [f"{width}×{height}" for height, width in report.size_range or ()]
    if len(set(extreme_sizes)) > 1:
        return f"about {typical_size} ({' to '.join(extreme_sizes)})"
    return typical_size


def _describe_splits(report: "DatasetReport") -> str:
    descriptions = []
    for split, image_count in report.splits.items():
        origin = report.split_origins[split]
        suffix = "" if origin == "given" else f" ({origin})"
        descriptions.append(f"{image_count:,} {split}{suffix}")
    if report.unlabelled:
        descriptions.append(f"{report.unlabelled:,} to predict")
    return ", ".join(descriptions)


def describe_model(report: dict[str, Any]) -> list[str]:
    """Return the scores, size and search results in a bundle's `report.json`."""
    if report.get("preview"):
        [(metric, score)] = report["validation"].items()
        return [
            f"A preview after {report['seconds']:,.0f} s, not yet tested: validation "
            f"{METRIC_LABELS[metric]} {score:.1%} with {report['parameters']:,} parameters."
        ]
    lines = _describe_test_scores(report)
    lines.append(
        f"{report['parameters']:,} parameters, {report['latency_ms']:.2f} ms latency per image on "
        f"one thread, trained in {report['seconds']:,.0f} s."
    )
    if step := report.get("snapshot_step"):
        lines.append(f"The weights are from step {step:,}, which had the best validation score.")
    missed_classes = [
        entry["name"] for entry in report["test"]["per_class"] if entry["recall"] == 0
    ]
    if missed_classes:
        lines.append(f"Warning: recall is 0% for {_format_names(missed_classes)}.")
    return lines + _describe_search(report)


def _describe_test_scores(report: dict[str, Any]) -> list[str]:
    test = report["test"]
    low, high = test["interval"]
    headline_metric = TASK_DISPLAYS[report["task"]].headline_metric
    baseline_score = test[f"constant_{headline_metric}"]
    lines = [
        f"Test {METRIC_LABELS[headline_metric]} {test[headline_metric]:.1%} "
        f"(95% confidence interval {low:.1%} to {high:.1%}, {test['images']:,} images; "
        f"majority-class baseline {baseline_score:.1%})."
    ]
    target_metric = report["plan"]["metric"]
    if target_metric != headline_metric:
        lines.append(f"Test {METRIC_LABELS[target_metric]} {test[target_metric]:.1%}.")
    return lines


def _format_names(names: list[str]) -> str:
    text = ", ".join(names[:MAX_LISTED_NAMES])
    if len(names) > MAX_LISTED_NAMES:
        text += f" and {len(names) - MAX_LISTED_NAMES:,} more"
    return text


def _describe_search(report: dict[str, Any]) -> list[str]:
    lines = []
    for kind, cell in (report["cells"] or {}).get("genotype", {}).items():
        nodes = [
            " ".join(f"{edge['operation']}({edge['source']})" for edge in node) for node in cell
        ]
        skip_count = report["cells"]["skips"][kind]
        lines.append(
            f"{kind.capitalize()} cell (skip connections: {skip_count}): {'; '.join(nodes)}"
        )
    if candidates := report["candidates"]:
        crossover_count = sum(candidate["origin"] == "crossover" for candidate in candidates)
        suffix = f", {crossover_count} from crossover" if crossover_count else ""
        lines.append(f"The search evaluated {len(candidates)} candidates{suffix}.")
    if candidates or report["cells"] or report["comparison"]["entrants"]:
        lines.append(report["comparison"]["verdict"])
    return lines
