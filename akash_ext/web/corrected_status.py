"""PLACEHOLDER."""

from starlette.routing import Route

from akash_ext.runtime.runtime import Runtime


def routes(runtime: Runtime) -> list[Route]:
    return []
