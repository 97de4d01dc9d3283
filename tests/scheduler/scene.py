"""A scheduler's state, set by hand, to which a test puts one question with one fact changed at a time."""

import contextlib

from msgspec.structs import replace

from workyard.model.resources import Allocation
from workyard.scheduler.state.entities import Shipment, Standing, Streak


class Scene:
    """At 100 s, three workers are idle. `peer` has succeeded in 10 s, and `standing` has failed 5 of 1 s."""

    def __init__(self, sim):
        sim.add_workers(3, 4)
        self.sim, self.state = sim, sim.scheduler.state
        self.state.now, self.pool = 100.0, self.state.pool
        self.spec = sim.spec()
        self.queue = self.state.queue(self.spec)
        self.category = category = self.queue.category
        self.counts = category.counts
        self.worker, self.peer_worker, self.third_worker = workers = list(self.pool.workers.values())
        for worker in workers:
            worker.standings[category] = category.standings[worker] = Standing(worker, category)
        self.standing, self.peer, self.third = category.standings.values()
        self.elsewhere = Standing(self.worker, self.state.category("other"))
        self.streak = self.standing.streak = Streak(10, 50, 90.0, 0, 0, 0, 5, total_s=5.0, slowest_s=1.0)
        self.peer.successes = category.successes = 1
        self.counts.good_run_s = 10.0

    def ship(self, standing, number, age_s=0.0, **fields):
        at = self.state.now - age_s
        shipment = Shipment(standing.worker, self.queue, standing, Allocation(), {}, number, at, at)
        shipment = replace(shipment, **{"with_room": 1} | fields)
        standing.worker.shipments[id(shipment)] = shipment
        standing.on_worker += 1
        standing.category.trusted_out += standing.is_trusted
        return shipment

    def asker(self, function, *arguments):
        """Gives a function that calls this one, with changes such as `streak__length=3` in force."""

        def ask(**changes):
            with contextlib.ExitStack() as undo:
                for name, value in changes.items():
                    part, _, field = name.partition("__")
                    undo.callback(setattr, getattr(self, part), field, getattr(getattr(self, part), field))
                    setattr(getattr(self, part), field, value)
                return function(*arguments)

        return ask

    def make_tasks_scarce(self):
        self.third.streak = replace(self.streak, first_shipment=20, length=9)
        self.category.in_doubt = {self.worker: self.standing, self.third_worker: self.third}
        self.streak.held[50] = None
