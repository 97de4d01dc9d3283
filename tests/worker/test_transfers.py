"""A worker's transfers as its manager goes."""

import asyncio
from pathlib import Path
from unittest.mock import AsyncMock, MagicMock

from workyard.model.data import Blob
from workyard.worker.connections.transfers import Transfers


def test_a_blob_that_is_whole_as_the_manager_goes_counts_as_fetched():
    async def main():
        worker, channel = MagicMock(), MagicMock(closed=asyncio.get_running_loop().create_future())
        worker.engine = worker.core

        async def fetch(task, blob, path, **_):
            Path("blob").write_text("whole")
            channel.closed.set_result(None)

        transfers = Transfers(worker, channel, MagicMock())
        transfers._open = AsyncMock(return_value=MagicMock(fetch=fetch))
        await transfers.fetch(1, Blob(b"name", 1 << 30), b"blob")
        channel.send.assert_not_called()

    asyncio.run(main())
    assert Path("blob").read_text() == "whole"
