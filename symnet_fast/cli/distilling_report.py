"""Shows a teacher and its student side by side."""

from typing import Any


def distilling_report(comparison: dict[str, Any]) -> str:
    teacher, student = comparison["teacher"], comparison["student"]
    has_labels = comparison["against"] == "labels"
    is_map = comparison["kind"] == "attributes"
    if has_labels:
        heading = f"On {comparison['images']:,} {comparison['split']} photos"
        titles = {
            "accuracy": "mAP" if is_map else "Tags that are right",
            "auc": "AUC",
            "accepted": f"Accepted at a target of {comparison['target_precision']}",
            "precision": "  of which are right",
        }
    else:
        heading = f"On {comparison['images']:,} held-out photos"
        titles = {"accuracy": "mAP against the teacher's tags" if is_map else "Agreement with the teacher"}
    lines = [_line(heading, "Teacher", "Student")]
    for key, title in titles.items():
        if teacher[key] is not None or student[key] is not None:
            lines.append(_line(title, _percent(teacher[key]), _percent(student[key])))
    lines += [
        _line("Photos a second here", *(f"{side['photos_a_second']:,.0f}" for side in (teacher, student))),
        _line("  on", *(f"{side['engine']} {side['engine_precision']}" for side in (teacher, student))),
        "",
    ]
    if not has_labels:
        lines.append("With no labels, this measures agreement with the teacher, and promises no precision.")
    elif comparison["split"] == "val":
        lines.append(
            "These rows set the student's thresholds, which flatters its precision. If they were train rows, the saved "
            "student has since been trained on them too. For a fair measure, give the labels test rows."
        )
    if has_labels and teacher["trained_images"]:
        lines.append(
            f"The teacher has trained on {teacher['trained_images']:,} of these photos, which flatters it. "
            "So they cannot show whether the student is accurate enough to take its place."
        )
    if comparison["objections"]:
        lines.append(f"The student is not worth taking: {', and '.join(comparison['objections'])}.")
    else:
        lines.append(f"The student is {student['photos_a_second'] / teacher['photos_a_second']:.0f} times as fast.")
    return "\n".join(lines)


def _line(title: str, of_teacher: str, of_student: str) -> str:
    return f"{title:<32}{of_teacher:>15}{of_student:>15}"


def _percent(share: float | None) -> str:
    return "none" if share is None else f"{share:.1%}"
