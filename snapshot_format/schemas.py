"""The JSON Schemas of the manifest and details.json. `python -m snapshot_format.schemas` writes them afresh."""

import json
from pathlib import Path
from typing import Final

import msgspec

from snapshot_format.details import Details
from snapshot_format.manifest import Manifest

SCHEMA_DIRECTORY: Final = Path(__file__).parent / "json_schemas"


def schema_files() -> dict[Path, str]:
    """What each committed schema must hold."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        SCHEMA_DIRECTORY / f"{name}.schema.json": json.dumps(dialect | msgspec.json.schema(record), indent=1) + "\n"
        for name, record in (("manifest", Manifest), ("details", Details))
    }


if __name__ == "__main__":
    for path, text in schema_files().items():
        path.write_text(text, encoding="utf-8")
