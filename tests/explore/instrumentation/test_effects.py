import psycopg
import pytest

from writeskew.explore.instrumentation.effects import install_effects, record_effect
from writeskew.explore.instrumentation.notices import EffectNotice


def test_effect_is_reported_from_a_read_only_transaction(harness):
    install_effects(harness.connection)
    install_effects(harness.connection)
    backend = harness.connect()
    backend.connection.execute("BEGIN READ ONLY; SET client_min_messages = error")
    backend.connection.execute("SELECT writeskew.record_effect('mail', '50% \"雪\"')")
    backend.connection.execute("SELECT writeskew.record_effect('charge')")
    assert backend.notices == [EffectNotice("mail", '50% "雪"'), EffectNotice("charge", None)]
    with pytest.raises(psycopg.errors.NullValueNotAllowed):
        backend.connection.execute("SELECT writeskew.record_effect(NULL)")


def test_only_a_repeated_name_and_key_is_dropped(harness):
    install_effects(harness.connection)
    key = "'\\ $writeskew$ $writeskew"
    effects = [("mail", key), ("mail", key), ("charge", key), ("mail", None), ("mail", None)]
    results = [record_effect(harness.connection, *effect, "worker") for effect in effects]
    assert results == [True, False, True, True, True]
    assert harness.connection.run("TABLE writeskew.effects ORDER BY id") == (
        ("1", "mail", key, "worker"),
        ("2", "charge", key, "worker"),
        ("3", "mail", None, "worker"),
        ("4", "mail", None, "worker"),
    )
