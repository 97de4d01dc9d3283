from dataclasses import dataclass, replace


@dataclass
class Particle:
    name: str
    position: float
    speed: float


def step(particle):
    return replace(particle, position=particle.position + particle.speed)


def call(n):
    return step, Particle(f"p{n}", float(n), 0.5)


def answer(n):
    return Particle(f"p{n}", n + 0.5, 0.5)
