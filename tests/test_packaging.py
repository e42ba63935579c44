"""The wheel, built from the sdist, holds every file and works outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

from helpers import NETWORK, ROOT, command


def test_the_wheel_is_whole_and_works(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    unwanted = shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info")
    shutil.copytree(ROOT, source, symlinks=True, ignore=unwanted)
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)

    def files(folder):
        return {p.relative_to(folder) for p in folder.rglob("*") if p.is_file()}

    expected = files(source / "eqsat") | {
        name / path for name in ("rules", "extract") for path in files(source / name)
    }
    assert files(site / "eqsat") == expected
    done = command("opt", NETWORK, "--target=iree", "--report=r.html", cwd=site)
    assert done.returncode == 0 and "<svg" in (site / "r.html").read_text()
