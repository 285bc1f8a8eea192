from tests.model_fixtures import model, nan_model  # noqa: F401
