IS_FUNCTION_DATA = True


class Simulation:
    def __init__(self, config):
        self.config = config

    def run(self, seed):
        return {"seed": seed, "distance": seed * self.config["step"] * self.config["steps"]}


simulation = Simulation({"model": "walk", "step": 0.5, "steps": 100, "bounds": [-1.0, 1.0], "log": None})


def call(n):
    return simulation.run, n


def answer(n):
    return simulation.run(n)
