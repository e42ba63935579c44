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
        from eqsat.testing.harness import faults  # so that other pytest runs stay fast

        option = self.config.option
        settings = {
            "target": option.eqsat_target,
            "rules": ["default", *map(Path, option.eqsat_rules)],
        }
        problems, notes = faults(self.path, settings)
        for note in notes:
            self.warn(pytest.PytestWarning(note))
        if problems:
            pytest.fail("\n".join(problems), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
