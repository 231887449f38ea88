"""Reads calibration and input data, one execution at a time."""

from mapper.io.data.executions import Execution, Executions, InputSpec
from mapper.io.data.folders import folder_files
from mapper.io.data.images import ImageSettings
from mapper.io.data.sources import data_shapes, join_listed, open_data
from mapper.io.data.synthetic import synthetic_data

__all__ = [
    "Execution",
    "Executions",
    "ImageSettings",
    "InputSpec",
    "data_shapes",
    "folder_files",
    "join_listed",
    "open_data",
    "synthetic_data",
]
