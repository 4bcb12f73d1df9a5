"""An installed package is a library wherever it is, and the project's own files never are."""

import pytest

from writeskew.explore.application.call_stack import Origin, classify_file


@pytest.mark.parametrize(
    ("path", "origin"),
    [
        ("overlay/lib/site-packages/redis/client.py", Origin.LIBRARY),
        ("usr/lib/python3/dist-packages/django/db/utils.py", Origin.DATABASE_CLIENT),
        ("project/django/db/utils.py", Origin.DATABASE_CLIENT),
        ("project/django/utils/text.py", Origin.INFRASTRUCTURE),
        ("project/django/shortcuts.py", Origin.LIBRARY),
        ("project/shop/views.py", Origin.PROJECT),
    ],
)
def test_origin_of_a_file(tmp_path, path, origin):
    """`project` is the target of an installation, and is itself installed in editable mode."""
    metadata = {
        "django-6.0.dist-info/RECORD": "django/db/utils.py,,\ndjango/utils/text.py,,\n"
        "django/shortcuts.py,sha256=0,1\n",
        "shop-1.0.dist-info/RECORD": "__editable__.shop-1.0.pth,,\n",
        "shop.egg-info/SOURCES.txt": "shop/views.py\n",
    }
    for name, text in metadata.items():
        (file := tmp_path / "project" / name).parent.mkdir(parents=True)
        file.write_text(text)
    assert classify_file(str(tmp_path / path)) is origin


def test_compiled_frame_of_a_driver():
    assert classify_file("asyncpg/protocol/protocol.pyx") is Origin.DATABASE_CLIENT
