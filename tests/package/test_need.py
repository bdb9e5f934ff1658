"""./dev installs its packages with the real apt-get, here on a root and a repository of its own."""

import fcntl
import os
import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGE = "bufmap-made-up"

pytestmark = pytest.mark.skipif(not shutil.which("apt-get"), reason="this system has no apt")


@pytest.fixture
def root(tmp_path):
    """Its dpkg only records its arguments, and its sudo gives no rights."""
    for name in ("bin", "repository", "etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/log/apt",
                 "var/lib/dpkg", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"):
        (tmp_path / name).mkdir(parents=True)
    files = {
        "bin/dpkg": f'#!/bin/sh\necho "$@" >>{tmp_path}/dpkg.log\n',
        "bin/sudo": '#!/bin/sh\nexec "$@"\n',
        "var/lib/dpkg/status": "",
        "repository/it.deb": "x",
        "repository/Packages": f"Package: {PACKAGE}\nVersion: 1\nArchitecture: all\n"
                               f"Filename: it.deb\nSize: 1\nSHA256: {sha256(b'x').hexdigest()}\n",
        "etc/apt/sources.list": f"deb [trusted=yes] file:{tmp_path}/repository ./\n",
        "apt.conf": f'Dir "{tmp_path}"; Dir::State::status "{tmp_path}/var/lib/dpkg/status";\n'
                    f'Dir::Bin::dpkg "{tmp_path}/bin/dpkg"; APT::Sandbox::User "root";\n',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    return tmp_path


def need(root, package):
    environment = os.environ | {"APT_CONFIG": str(root / "apt.conf"),
                                "PATH": f"{root / 'bin'}:{os.environ['PATH']}"}
    return subprocess.Popen(["bash", "-euc", 'source cmake/build.sh; need "$0"', package],
                            cwd=CHECKOUT, env=environment, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("name", ["var/lib/apt/lists/lock", "var/lib/dpkg/lock-frontend",
                                  "var/cache/apt/archives/lock"])
def test_it_waits_for_a_lock_and_says_so(root, name):
    with (root / name).open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        process = need(root, PACKAGE)
        assert any("waiting for apt" in line and name in line for line in process.stderr)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert "it.deb" in (root / "dpkg.log").read_text()


def test_any_other_error_ends_it_with_the_cause(root):
    process = need(root, "bufmap-unknown")
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "Unable to locate package bufmap-unknown" in errors and "waiting" not in errors
