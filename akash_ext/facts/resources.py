"""Amounts of the four resources that a provider sells."""

from msgspec import Struct


class Resources(Struct, frozen=True, kw_only=True, gc=False, omit_defaults=True):
    """CPU in millicores, GPUs as a count, memory and ephemeral storage in bytes."""

    cpu: int = 0
    gpu: int = 0
    memory: int = 0
    storage: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            cpu=self.cpu + other.cpu,
            gpu=self.gpu + other.gpu,
            memory=self.memory + other.memory,
            storage=self.storage + other.storage,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        return self + other * -1

    def __mul__(self, count: int) -> "Resources":
        return Resources(
            cpu=self.cpu * count,
            gpu=self.gpu * count,
            memory=self.memory * count,
            storage=self.storage * count,
        )

    def __bool__(self) -> bool:
        return bool(self.cpu or self.gpu or self.memory or self.storage)

    def as_dict(self) -> dict[str, int]:
        return {"cpu": self.cpu, "gpu": self.gpu, "memory": self.memory, "storage": self.storage}

    def floored(self) -> "Resources":
        """The same amounts, with zero in place of each negative one."""
        return Resources(**{name: max(0, amount) for name, amount in self.as_dict().items()})

    def fits_in(self, room: "Resources") -> bool:
        """As the scheduler sees it: a resource that is not asked for cannot be short."""
        return (
            self.cpu <= max(0, room.cpu)
            and self.gpu <= max(0, room.gpu)
            and self.memory <= max(0, room.memory)
            and self.storage <= max(0, room.storage)
        )


NOTHING = Resources()


def format_amount(resource: str, amount: int) -> str:
    """An amount as an SDL would spell it: `0.5` CPUs, `8` GPUs, `16Gi` of memory."""
    if resource == "gpu":
        return str(amount)
    if resource == "cpu":
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    for unit, size in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)):
        if abs(amount) >= size:
            return f"{amount / size:.2f}".rstrip("0").rstrip(".") + unit
    return str(amount)
