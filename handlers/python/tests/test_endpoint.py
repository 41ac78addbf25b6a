import unittest

from outrigger._endpoint import Security, parse_address


class Endpoint(unittest.TestCase):
    def test_only_local_addresses_go_without_tls(self):
        for text in ["unix:///a/b", "unix:b", "localhost:1", "127.0.0.2:1", "[::1]:1"]:
            with self.subTest(text):
                self.assertIsNone(Security().credentials(parse_address(text)))
        for text in [":1", "0.0.0.0:1", "[::]:1", "handler.example:1", "127.0.0.1.example:1"]:
            with self.subTest(text):
                self.assertIsNone(Security(plaintext=True).credentials(parse_address(text)))
                with self.assertRaisesRegex(ValueError, "neither a unix socket nor loopback"):
                    Security().credentials(parse_address(text))

    def test_bad_addresses(self):
        for text, want in [
            ("unix://b", "no absolute path"),
            ("unix:", "no absolute path"),
            ("unix:///" + "a" * 103, "longer than"),
            ("http://localhost:1", "unknown scheme"),
            ("localhost", "no valid port"),
            ("localhost:65536", "no valid port"),
            ("::1:80", "no valid port"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(ValueError, want):
                parse_address(text)
