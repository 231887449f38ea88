import pytest

from tests.small_models import compiled, conv_model, rgbx_model, split_model


@pytest.fixture(scope="package")
def conv(tmp_path_factory):
    return compiled(conv_model(), tmp_path_factory.mktemp("conv") / "snapshot", batch=3, precision="int8")


@pytest.fixture(scope="package")
def rgbx(tmp_path_factory):
    return compiled(rgbx_model(), tmp_path_factory.mktemp("rgbx") / "snapshot", batch=3, precision="int8")


@pytest.fixture(scope="package")
def split(tmp_path_factory):
    return compiled(split_model(), tmp_path_factory.mktemp("split") / "snapshot", batch=2, precision="int8")
