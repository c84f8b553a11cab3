"""A user's predictor, which the contract's tests run beside ours."""


class Smooth:
    def __init__(self, rate=0.5):
        self.rate, self.level = rate, None

    def predict(self, value, side):
        near = self.level is None or abs(value - self.level) < 1e-12
        self.level = value if near else self.level + self.rate * (value - self.level)
        return self.level
