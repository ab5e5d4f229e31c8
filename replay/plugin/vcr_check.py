"""The rules for tests that stay on `@pytest.mark.vcr`."""
