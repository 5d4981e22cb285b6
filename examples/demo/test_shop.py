import unittest

from shop import with_tax


class Prices(unittest.TestCase):
    def test_the_tax_is_21_percent(self) -> None:
        self.assertEqual(with_tax(1000), 1210)
        self.assertEqual(with_tax(200), 242)
