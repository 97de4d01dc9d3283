import random
from collections import defaultdict, deque

from workyard.manager.resume.identity_index import IdentityIndex


def test_identical_tasks_come_out_in_the_order_in_which_they_went_in():
    chance = random.Random(1)
    identities = [bytes([0, number % 2]) + chance.randbytes(14) for number in range(20)]
    identity_index, model = IdentityIndex(), defaultdict(deque)
    for task_id in range(1, 500):
        identity_index.add(identity := chance.choice(identities), task_id)
        model[identity].append(task_id)

    for identity in chance.choices(identities, k=1000):
        assert identity_index.take(identity) == (model[identity].popleft() if model[identity] else None)
