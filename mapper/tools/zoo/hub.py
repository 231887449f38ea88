"""Models from Hugging Face, through its own client and cache."""

from pathlib import Path

from mapper.errors import MapperError
from mapper.tools.zoo.entries import HubSource
from mapper.tools.zoo.execution.digests import file_sha256


def fetch(source: HubSource) -> Path:
    """The model's path, with its side files beside it. Copies that match their checksums need no network."""
    try:
        return _checked(source, local_only=True)
    except MapperError:
        return _checked(source, local_only=False)


def _checked(source: HubSource, local_only: bool) -> Path:
    paths = []
    for name, wanted in source.files.items():
        path = _download(source, name, local_only)
        if (found := file_sha256(path)) != wanted:
            raise MapperError(
                f"{name} of {source.repository} has the SHA-256 {found}, not the manifest's {wanted}. If its makers "
                "changed it, pin a revision or update sha256. If it is damaged, delete it from the Hub's cache."
            )
        paths.append(path)
    return paths[0]


def _download(source: HubSource, name: str, local_only: bool) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise MapperError("models from Hugging Face need an extra. Install it: pip install 'mapper[hub]'.") from None
    try:
        return Path(hf_hub_download(source.repository, name, revision=source.revision, local_files_only=local_only))
    except Exception as error:  # The client's errors and its transport's have no common base.
        cause = next((line for line in str(error).splitlines() if line.strip()), type(error).__name__).rstrip(".")
        raise MapperError(
            f"cannot download {name} of {source.repository}: {cause}. "
            "Check the names and the network, or leave such models out with --no-download."
        ) from None
