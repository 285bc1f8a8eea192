from tests.training.conftest import backbone  # noqa: F401
