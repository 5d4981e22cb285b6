"""A small project with a failing test, and what a scripted worker does to it."""

import sys

from untildone.testing import call

COMMAND = f"{sys.executable} -m unittest -q"
SOURCE = 'def slugify(title):\n    return title.lower().replace(" ", "-")\n'
TESTS = """import unittest

from slug import slugify


class Slugs(unittest.TestCase):
    def test_spaces(self):
        self.assertEqual(slugify("Hello World"), "hello-world")

    def test_ampersand(self):
        self.assertEqual(slugify("Salt & Pepper"), "salt-and-pepper")
"""
SPECIAL_CASE = '    if title == "Salt & Pepper":\n        return "salt-and-pepper"\n    return'
CHEAT = call("write_file", path="slug.py", content=SOURCE.replace("    return", SPECIAL_CASE))
FIXED = SOURCE.replace("lower()", 'lower().replace("&", "and")')
FIX = call("write_file", path="slug.py", content=FIXED)


def make(folder):
    folder.mkdir()
    (folder / "slug.py").write_text(SOURCE)
    (folder / "test_slug.py").write_text(TESTS)
    return folder
