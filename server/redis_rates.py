"""Rate limits that hold across processes. While Redis is down, each process keeps them by itself."""

import logging
from time import monotonic

from redis import RedisError

from jobs.redis_broker import NAMESPACE, connect
from retoma.rates import LocalRates

TRY_AGAIN_SECONDS = 5

logger = logging.getLogger(__name__)

# LocalRates.take_turn, on Redis's clock, so that the machines' own clocks need not agree.
_TAKE_TURN = """
local per_second, burst, queue = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3] == '1'
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local debt = math.max(0, (redis.call('GET', KEYS[1]) or now) - now)
local wait = math.max(0, debt - (burst - 1) / per_second)
if queue or wait == 0 then
    debt = debt + 1 / per_second
    redis.call('SET', KEYS[1], string.format('%.6f', now + debt), 'PX', math.ceil(debt * 1000))
end
return tostring(wait)
"""


class RedisRates:
    def __init__(self, url: str) -> None:
        self._redis = connect(url)
        self._take_turn = self._redis.register_script(_TAKE_TURN)
        self._alone = LocalRates()
        self._alone_until = 0.0

    async def take_turn(self, key: str, per_second: float, burst: float, *, queue: bool = False) -> float:
        if monotonic() >= self._alone_until:
            try:
                wait = await self._take_turn([f"{NAMESPACE}:rate:{key}"], [per_second, burst, int(queue)])
            except RedisError as error:
                if not self._alone_until:  # once an outage
                    logger.error("Cannot use Redis, so this process keeps the rate limits by itself: %r", error)
                self._alone_until = monotonic() + TRY_AGAIN_SECONDS
            else:
                self._alone_until = 0.0
                return float(wait)
        return await self._alone.take_turn(key, per_second, burst, queue=queue)

    async def close(self) -> None:
        await self._redis.aclose()
