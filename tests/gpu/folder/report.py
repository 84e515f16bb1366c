"""The results so far, kept as JSON so that a later run can go on, and written out for people."""

import dataclasses
import json
from collections import Counter
from pathlib import Path

from host import Result
from plan import Step

VERDICTS = "passed", "failed", "skipped", "not run"
LONGEST_OUTPUT = 60_000


class Report:
    def __init__(self, folder: Path, steps: list[Step], setting: dict[str, str]) -> None:
        self.steps, self.setting = steps, setting
        self.page, self.state = folder / "report.md", folder / "results.json"
        folder.mkdir(parents=True, exist_ok=True)
        earlier = json.loads(self.state.read_text()) if self.state.exists() else None
        if earlier and earlier["setting"] != setting:
            raise SystemExit(f"{folder} has the results of another build or machine: use --out")
        self.results = {n: Result(**r) for n, r in earlier["results"].items()} if earlier else {}

    def verdict(self, step: Step) -> str:
        return self.results[step.name].verdict if step.name in self.results else "not run"

    def add(self, step: Step, result: Result) -> None:
        kept = step.has_figures or result.verdict == "failed"
        result.output = result.output[-LONGEST_OUTPUT:] * kept
        self.results[step.name] = result
        results = {name: dataclasses.asdict(each) for name, each in self.results.items()}
        draft = self.state.with_suffix(".part")
        draft.write_text(json.dumps({"setting": self.setting, "results": results}))
        draft.replace(self.state)
        self.page.write_text("\n".join(self.lines()) + "\n")

    def lines(self) -> list[str]:
        lines = ["# gpupool's GPU tests", ""]
        lines += [f"- {name}: {value}" for name, value in self.setting.items()]
        lines += ["", f"| Group | {' | '.join(VERDICTS)} |", "|---|--:|--:|--:|--:|"]
        for group in dict.fromkeys(step.group for step in self.steps):
            counts = Counter(self.verdict(step) for step in self.steps if step.group == group)
            lines.append(f"| {group} | {' | '.join(str(counts[v]) for v in VERDICTS)} |")
        for verdict, title in ("failed", "Failures"), ("passed", "Figures"):
            lines += ["", f"## {title}"]
            for name, result in self.results.items():
                if result.verdict == verdict and (result.output or verdict == "failed"):
                    lines += ["", f"### {name}", "", result.detail, "```", result.output, "```"]
        lines += ["", "## Steps", "", "| Step | Result | Seconds | Detail |", "|---|---|--:|---|"]
        for name, result in self.results.items():
            lines.append(f"| {name} | {result.verdict} | {result.seconds:.1f} | {result.detail} |")
        return lines
