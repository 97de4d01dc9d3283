"""Await tasks beside other asynchronous work."""

import asyncio

import workyard


async def main(yard):
    power = asyncio.get_running_loop().run_in_executor(yard, pow, 2, 10)
    greeting = yard.command("echo hello")
    print(await power, (await greeting).stdout.strip())


with workyard.Executor() as yard:
    asyncio.run(main(yard))
