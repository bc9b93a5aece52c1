"""What must be equal between a record and another run."""

from tests.rig.quantities import amount

# They name the run or its hardware.
_OF_THE_RUN = ("address", "cluster_public_hostname")


def comparable(status, inventory):
    status = {key: value for key, value in status.items() if key not in _OF_THE_RUN}
    inventory = _with_numbers(inventory)
    for node in inventory["nodes"] or ():
        del node["resources"]["cpu"]["info"]
    return {"status": status, "inventory": inventory}


def _with_numbers(value, key=None):
    """`1073741824k` and `1073741824000` are one amount."""
    if isinstance(value, dict):
        return {key: _with_numbers(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return amount(value) if key in ("allocatable", "allocated", "capacity") else value
