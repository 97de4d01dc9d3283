"""Earlier tasks by identity, in 22 bytes a task where a dict takes 150."""

_ID_BYTES = 8


class IdentityIndex:
    """Each bucket is a row of entries: a 16-byte digest without the two that chose the bucket, and an id."""

    def __init__(self) -> None:
        self._buckets: dict[bytes, bytearray] = {}

    def add(self, identity: bytes, task_id: int) -> None:
        bucket = self._buckets.get(identity[:2])
        if bucket is None:
            bucket = self._buckets[identity[:2]] = bytearray()
        bucket += identity[2:] + task_id.to_bytes(_ID_BYTES, "big")

    def take(self, identity: bytes) -> int | None:
        """The first that was added, of those that are left."""
        bucket = self._buckets.get(identity[:2])
        if bucket is None or (start := bucket.find(identity[2:])) < 0:
            return None
        end = start + len(identity) - 2 + _ID_BYTES
        task_id = int.from_bytes(bucket[end - _ID_BYTES : end], "big")
        # Deleting from the front moves nothing, however many identical tasks wait behind this one.
        if start:
            bucket[end - start : end] = bucket[:start]
        del bucket[: end - start]
        return task_id
