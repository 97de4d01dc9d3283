import random
from collections import defaultdict, deque

from workyard.manager.twins import Twins


def test_identical_tasks_come_out_in_the_order_in_which_they_went_in():
    chance = random.Random(1)
    identities = [bytes([0, number % 2]) + chance.randbytes(14) for number in range(20)]
    twins, model = Twins(), defaultdict(deque)
    for task_id in range(1, 500):
        twins.add(identity := chance.choice(identities), task_id)
        model[identity].append(task_id)

    for identity in chance.choices(identities, k=1000):
        assert twins.take(identity) == (model[identity].popleft() if model[identity] else None)
