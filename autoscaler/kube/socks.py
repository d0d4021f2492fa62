"""Connections through a SOCKS5 proxy. Imported only when there is one."""

from typing import Any

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection
from yarl import URL

_FAILURES = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class SocksConnector(aiohttp_socks.ProxyConnector):
    def __init__(self, proxy: URL) -> None:
        # As with kubectl, it is the proxy that resolves the server's name.
        super().__init__(
            proxy.host or "", proxy.port or 1080, username=proxy.user, password=proxy.password, rdns=True, limit=0
        )

    async def connect(self, *args: Any, **settings: Any) -> Connection:
        try:
            return await super().connect(*args, **settings)
        except _FAILURES as error:
            raise aiohttp.ClientConnectionError(f"SOCKS proxy: {error}") from error
