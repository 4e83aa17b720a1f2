"""Ready-made settings for well-known producers."""

from pathlib import Path

from streamer.errors import StreamerError

_PACKAGE = Path(__file__).parent.parent
# A wheel carries config/presets inside the package; a checkout has it beside the package.
_FOLDERS = (_PACKAGE / "presets", _PACKAGE.parent / "config" / "presets")


def _presets() -> dict[str, Path]:
    folder = next(filter(Path.is_dir, _FOLDERS))
    return {path.stem: path for path in folder.glob("*.toml")}


def preset_names() -> list[str]:
    """The names that `preset_path` knows."""
    return sorted(_presets())


def preset_path(name: str) -> Path:
    """The TOML file of the preset called `name`."""
    if path := _presets().get(name):
        return path
    raise StreamerError(f"no preset called {name!r}: choose from {', '.join(preset_names())}")
