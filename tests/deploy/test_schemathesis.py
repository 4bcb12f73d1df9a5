from tests.api.test_schemathesis import assert_schemathesis_passes


def test_schemathesis_passes_through_the_gateway(url, tmp_path):
    """A sample will do: the gateway treats all bodies alike, and the direct run tries the rest."""
    assert_schemathesis_passes(url, tmp_path, "--phases=fuzzing", "--max-examples=5")
