"""A compiled function that counts its traces."""

import lazuli


class Counted:
    def __init__(self, function):
        self.compiled, self.traces = lazuli.compile(function), 0

    def __call__(self, *args, **kwargs):
        before = lazuli.counters()["traces"]
        try:
            return self.compiled(*args, **kwargs)
        finally:
            self.traces += lazuli.counters()["traces"] - before

    @property
    def plain_calls(self):
        return self.compiled.plain_calls
