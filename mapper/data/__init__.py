"""Reads calibration and input data, one execution at a time."""

from mapper.data.executions import Execution, Executions, InputSpec
from mapper.data.folders import folder_files
from mapper.data.images import ImageSettings
from mapper.data.sources import DataSource, data_shapes, join_listed, open_data
from mapper.data.synthetic import synthetic_data

__all__ = [
    "DataSource",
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
