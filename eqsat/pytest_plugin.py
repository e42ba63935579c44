"""With `pytest --eqsat`, every .mlir file is a test, as under `eqsat test`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("eqsat")
    group.addoption("--eqsat", action="store_true", help="collect .mlir files as tests")
    group.addoption(
        "--eqsat-target", default="portable", help="the target to optimize them for"
    )
    group.addoption(
        "--eqsat-rules",
        action="append",
        default=[],
        metavar="FILE.py",
        help="add your own rules",
    )
    group.addoption(
        "--eqsat-numerics",
        choices=("relaxed", "exact"),
        default="relaxed",
        help="with exact, only rules that keep every bit",
    )
    group.addoption(
        "--eqsat-tolerance",
        type=float,
        metavar="ERROR",
        help="the largest error over the largest value",
    )


def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> pytest.File | None:
    wanted = file_path.suffix == ".mlir" and parent.config.getoption("eqsat")
    return MlirFile.from_parent(parent, path=file_path) if wanted else None


class MlirFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield MlirCase.from_parent(self, name=self.path.stem)


class MlirCase(pytest.Item):
    def runtest(self) -> None:
        # Imported late, so that other pytest runs stay fast.
        from eqsat.testing.harness import outcome_of

        option = self.config.option
        settings = {
            "target": option.eqsat_target,
            "rules": ["default", *map(Path, option.eqsat_rules)],
            "numerics": option.eqsat_numerics,
            "tolerance": option.eqsat_tolerance,
        }
        problems, notes, excuse = outcome_of(self.path, settings)
        for note in notes:
            self.warn(pytest.PytestWarning(note))
        if problems:
            pytest.fail("\n".join(problems), pytrace=False)
        if excuse:
            pytest.xfail(excuse)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
