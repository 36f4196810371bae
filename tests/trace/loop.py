from testbench.links.base import Link, Traits


class Loop(Link):
    """Gives back what it took, and takes only `step` bytes at once."""

    def __init__(self, step, framed=True):
        self.traits = Traits("loop", framed=framed)
        self.step = step
        self.data = b""

    def read(self, timeout):
        data, self.data = self.data, b""
        return data

    def write(self, data, timeout):
        self.data += data[: self.step]
        return min(len(data), self.step)

    def close(self):
        pass
