import os
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def quick_path():
    """A folder for a test that makes thousands of small files: in memory, where there is one."""
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    ) as name:
        yield Path(name)


@pytest.fixture
def skip_syncing(monkeypatch):
    """Only a power cut could tell, and a busy disk would set the pace of the tests."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
