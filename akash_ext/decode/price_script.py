"""What the provider writes to its price script's stdin."""

from typing import Annotated

from msgspec import Meta, Struct, field

from akash_ext.decode.shapes import decode_shape
from akash_ext.facts.orders import Order, OrderUnit
from akash_ext.facts.resources import Resources

_Amount = Annotated[int, Meta(ge=0)]


class _Card(Struct):
    model: str = ""


class _Attributes(Struct):
    vendor: dict[str, _Card] | None = None


class _Gpu(Struct):
    units: _Amount = 0
    attributes: _Attributes | None = None

    @property
    def model(self) -> str | None:
        """`None` unless exactly one model will do."""
        cards = self.attributes.vendor if self.attributes else None
        models = {card.model for card in (cards or {}).values()}
        return models.pop() if len(models) == 1 and models.isdisjoint(("", "*")) else None


class _Volume(Struct):
    kind: str = field(default="ephemeral", name="class")
    size: _Amount = 0


class _Service(Struct):
    cpu: _Amount = 0
    memory: _Amount = 0
    gpu: _Gpu | None = None
    storage: list[_Volume] | None = None
    count: _Amount = 1

    def unit(self) -> OrderUnit:
        gpu = self.gpu or _Gpu()
        resources = Resources(
            cpu=self.cpu,
            gpu=gpu.units,
            memory=self.memory + self._size_of("ram"),
            storage=self._size_of("ephemeral"),
        )
        return OrderUnit(resources=resources, count=self.count, gpu_model=gpu.model)

    def _size_of(self, kind: str) -> int:
        return sum(volume.size for volume in self.storage or () if volume.kind == kind)


class _Request(Struct):
    resources: list[_Service]


def decode_price_request(data: bytes, owner: str | None) -> Order:
    request = decode_shape(data, _Request, "price script input")
    return Order(owner=owner, units=tuple(service.unit() for service in request.resources))
