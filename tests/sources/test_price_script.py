"""Reading what the provider gives its price script."""

import json

import pytest

from akash_ext import InputError, OrderUnit, Resources
from akash_ext.sources.provider.bids import decode_price_request


def decode(*services):
    request = {"resources": services, "price": {"denom": "uact"}, "confidential_compute": False}
    return decode_price_request(json.dumps(request).encode(), "akash1alice")


@pytest.mark.parametrize(
    ("attributes", "model"),
    [
        ({"vendor": {"nvidia": {"model": "a100", "ram": "80Gi"}}}, "a100"),
        ({"vendor": {"nvidia": {"model": "*"}}}, None),
        ({"vendor": {"nvidia": {"model": "a100"}, "amd": {"model": "mi300"}}}, None),
        ({}, None),
    ],
)
def test_amounts_and_model(attributes, model):
    sizes = {"ephemeral": 1, "ram": 10, "beta3": 100}
    storage = [{"class": name, "size": size} for name, size in sizes.items()]
    gpu = {"units": 2, "attributes": attributes}

    order = decode({"cpu": 500, "memory": 1000, "gpu": gpu, "storage": storage, "count": 3})

    resources = Resources(cpu=500, gpu=2, memory=1010, storage=1)
    assert order.units == (OrderUnit(resources=resources, count=3, gpu_model=model),)


@pytest.mark.parametrize("service", [{"cpu": -1}, {"count": "2"}, []])
def test_nonsense_is_named(service):
    with pytest.raises(InputError, match="resources"):
        decode(service)
