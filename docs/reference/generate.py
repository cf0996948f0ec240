"""Writes the reference pages from the code. A test fails while they are out of date."""

import annotationlib
import inspect
import pkgutil
import re
from pathlib import Path

import ar4e
from ar4e.cli.parser import format_default
from ar4e.config import SETTING_GROUPS, get_choices
from ar4e.runs.metrics import METRICS

NOTICE = "<!-- Written by generate.py. Edit the code, not this page. -->\n"
API_SECTIONS = {
    "Training": "train resume Config Run run_study",
    "Using a run": "evaluate Evaluation record_evaluation record_dataset export_onnx write_report "
    "load Agent Ar4eError",
    "Bonuses": "make_bonus bonuses.Bonus bonuses.Outcome bonuses.Transitions "
    "bonuses.InverseFeatures losses.regression losses.triplet losses.inverse sb3.VecCuriosity",
    "Learners": "learners.Learner learners.LearnerContext learners.Rollout learners.BonusTrainer "
    "optim.FlatOptimizer networks.ActorCritic networks.RunningMeanStd",
}


def format_settings():
    lines = [
        "# Settings\n",
        NOTICE,
        "Each setting is a flag (`--gae-lambda`), a key of a `--config` file and a field of\n"
        "`ar4e.Config`. [Runs](../runs.md) has the syntax. The default column also gives the\n"
        "value of each preset that changes it.",
    ]
    listed_names = set()
    for title, group in SETTING_GROUPS.items():
        lines += [f"\n## {title}\n", "| setting | default | meaning |", "| --- | --- | --- |"]
        for name, field in group.model_fields.items():
            if name not in listed_names:
                listed_names.add(name)
                choices = ", ".join(f"`{choice}`" for choice in get_choices(name))
                meaning = field.description + (choices and f" Choices: {choices}.")
                lines.append(f"| `{name}` | {format_default(name)} | {meaning} |")
    return "\n".join(lines) + "\n"


def format_metrics():
    lines = [
        "# Metrics\n",
        NOTICE,
        "These are the columns of `metrics.csv`, and the names in TensorBoard, trackers and\n"
        "callbacks. A cell is empty if the run has no such quantity. Your own bonus or learner\n"
        "adds columns of its own.\n",
        "| metric | meaning |",
        "| --- | --- |",
        *(f"| `{name}` | {meaning} |" for name, meaning in METRICS.items()),
    ]
    return "\n".join(lines) + "\n"


def format_api():
    lines = ["# Python API\n", NOTICE]
    for title, names in API_SECTIONS.items():
        lines.append(f"## {title}\n")
        for name in names.split():
            member = pkgutil.resolve_name(f"ar4e.{name}")
            lines += format_member(f"ar4e.{name}", member, "###")
            for key, value in vars(member).items() if inspect.isclass(member) else ():
                if not key.startswith(("_", "model_")):
                    attribute = getattr(member, key, None)
                    if inspect.isroutine(attribute) or isinstance(value, property):
                        lines += format_member(f"{member.__name__}.{key}", attribute, "####")
    return "\n".join(lines)


def format_member(name, member, heading):
    if not member.__doc__:
        return []
    has_signature = inspect.isfunction(member) or inspect.ismethod(member)
    has_signature |= inspect.isclass(member) and "Args:" in member.__doc__
    arguments = format_arguments(member) if has_signature else ""
    return [f"{heading} `{name}{arguments}`\n", format_docstring(inspect.cleandoc(member.__doc__))]


def format_arguments(function):
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature([p for p in parameters if p.name != "self"]))


def format_docstring(text):
    """Turn the sections of a Google-style docstring into Markdown lists."""
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(r"(?m)^(Args|Attributes|Returns|Raises):$", r"\1:\n", text)
    text = re.sub(r"(?m)^ {4}([\w*]+): ", r"- `\1`: ", text)
    return re.sub(r"(?m)^ {4}", "", text) + "\n"


PAGES = {"settings": format_settings, "metrics": format_metrics, "api": format_api}

if __name__ == "__main__":
    for page_name, format_page in PAGES.items():
        Path(__file__).with_name(f"{page_name}.md").write_text(format_page())
    print(f"Wrote the reference of ar4e {ar4e.__version__}")
