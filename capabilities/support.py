"""A support desk: a supervisor over two agents whose tools are async. Refunds wait for approval.

    kgagent run --capabilities capabilities --agent support "Order 1002 arrived broken. Refund it."

`Shop` stands where your own async client would be. One instance serves every call.
"""

import asyncio

from kgagent import Agent, capability
from kgagent.errors import CapabilityError


class Shop:
    def __init__(self) -> None:
        self.orders = {
            1001: {"item": "kettle", "total": 30, "state": "in transit"},
            1002: {"item": "teapot", "total": 18, "state": "delivered"},
        }
        self._lock = asyncio.Lock()

    async def order(self, number: int) -> dict:
        if number not in self.orders:
            raise CapabilityError(f"there is no order {number}; ask the customer for the number again.")
        return dict(self.orders[number])

    async def refund(self, number: int) -> int:
        async with self._lock:
            order = await self.order(number)
            if order["state"] == "refunded":
                raise CapabilityError(f"order {number} has been refunded already.")
            self.orders[number]["state"] = "refunded"
            return order["total"]


shop = Shop()


@capability(id="orders.look_up", idempotent=True, timeout=10)
async def look_up(number: int) -> dict:
    """An order's item, total and state."""
    return await shop.order(number)


@capability(id="orders.refund", approval=True)
async def refund(number: int) -> dict:
    """Refund an order in full."""
    return {"refunded": await shop.refund(number)}


tracking = Agent(name="tracking", description="Says where an order is.", tools=[look_up])
billing = Agent(name="billing", description="Refunds orders.", tools=[look_up, refund])
support = Agent(
    name="support",
    system_prompt="You answer a shop's customers, briefly and politely.",
    planner="supervisor",
    tools=[tracking, billing],
)
