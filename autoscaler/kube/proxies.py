"""Which proxy leads to an API server, by the rules of kubectl, which are those of Go's `httpproxy` package."""

import ipaddress
import os
from contextlib import suppress

from yarl import URL

from autoscaler.model.errors import InputError

_SOCKS = ("socks5", "socks5h")
_SCHEMES = ("http", "https", *_SOCKS)


def proxy_for(server: str, proxy_url: object) -> URL | None:
    """`proxy_url` is the kubeconfig's. It wins over the environment, and knows no exceptions."""
    url = _parse(server, "server", ("http", "https"))
    if proxy_url:
        return _parse(str(proxy_url), "proxy-url", _SCHEMES)
    variable = f"{url.scheme.upper()}_PROXY"
    if not (proxy := _variable(variable)) or _is_exempt(url):
        return None
    return _parse(proxy if "://" in proxy else f"http://{proxy}", variable, _SCHEMES)


def is_socks(proxy: URL | None) -> bool:
    return proxy is not None and proxy.scheme in _SOCKS


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _parse(text: str, what: str, schemes: tuple[str, ...]) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in schemes and url.host:
            return url
    # The text is not quoted: it may hold a password.
    raise InputError(f"{what} is not a URL with a host and one of the schemes {', '.join(schemes)}")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_exempt(server: URL) -> bool:
    host = server.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    rules = (rule.strip().lower() for rule in _variable("NO_PROXY").split(","))
    return any(_matches(rule, host, str(server.port)) for rule in rules if rule)


def _matches(rule: str, host: str, port: str) -> bool:
    """Whether one entry of NO_PROXY covers the server. Names are not resolved, and a malformed entry covers nothing."""
    address = _address(host)
    if rule == "*":
        return True
    if "/" in rule:
        with suppress(ValueError):
            return address is not None and address in ipaddress.ip_network(rule, strict=False)
        return False
    if ":" in rule and _address(rule) is None:
        rule, _, only_port = rule.rpartition(":")
        if only_port not in ("", port):
            return False
    if address:
        return address == _address(rule.strip("[]"))
    if rule.startswith((".", "*.")):
        return host.endswith(rule.removeprefix("*"))
    return bool(rule) and (host == rule or host.endswith(f".{rule}"))
