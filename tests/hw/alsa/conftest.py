import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def strict_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("alsa") / "strict.so"
    source = Path(__file__).with_name("strict_card.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-DPIC", source, "-o", library, "-lasound"], check=True
    )
    return library


@pytest.fixture
def strict_card(strict_library, tmp_path, monkeypatch):
    """The folder that holds the state of a card called "strict"; see strict_card.c."""
    (tmp_path / "mixer").write_bytes(bytes([12, 1, 1, 5]))
    (tmp_path / "alsa.conf").write_text(
        f'pcm_type.strict.lib "{strict_library}"\nctl_type.strict.lib "{strict_library}"\n'
        "pcm.strict { type strict }\nctl.strict { type strict }\n"
        "pcm.absent { type hw  card 31 }\n"
    )
    monkeypatch.setenv("STRICT_CARD", str(tmp_path))
    monkeypatch.setenv("ALSA_CONFIG_PATH", str(tmp_path / "alsa.conf"))
    return tmp_path
