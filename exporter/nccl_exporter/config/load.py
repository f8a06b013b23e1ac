"""Reads the config file."""

from pydantic import ValidationError

from nccl_exporter.config.schema import Config
from nccl_exporter.config.validation import describe, load_file
from nccl_exporter.errors import UsageError


def load_config(path: str | None) -> Config:
    """Returns the file's config, or the defaults if there is no path. Raises UsageError."""
    if path is not None:
        return load_file(path, Config)
    try:
        return Config()
    except ValidationError as error:
        raise UsageError(f"$NODE_NAME: {describe(error.errors()[0], Config)}") from None
