"""The protobuf messages of our queries, each with only the fields that we use.

A field's annotation carries its number. The protobuf library does the encoding, by descriptors that
are made from these classes.
"""

from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError
from msgspec import Struct

from akash_ext.errors import InputError


class Message(Struct, frozen=True, omit_defaults=True):
    pass


class Amount(Message, frozen=True):
    denom: Annotated[str, 1] = ""
    amount: Annotated[str, 2] = "0"
    """Digits. In a price they are scaled by 10**18."""


class Id(Message, frozen=True):
    owner: Annotated[str, 1] = ""
    dseq: Annotated[int, 2] = 0
    gseq: Annotated[int, 3] = 0
    oseq: Annotated[int, 4] = 0
    provider: Annotated[str, 5] = ""

    @property
    def order(self) -> str:
        return f"{self.owner}/{self.dseq}/{self.gseq}/{self.oseq}"


class ById(Message, frozen=True):
    id: Annotated[Id, 1]


class Page(Message, frozen=True):
    """Pagination. In a reply, `key` is that of the next page."""

    key: Annotated[bytes, 1] = b""
    limit: Annotated[int, 3] = 0
    reverse: Annotated[bool, 5] = False


class LeaseFilter(Message, frozen=True):
    """A filter by state alone. With an owner or provider, node v1.2+ walks a whole history."""

    state: Annotated[str, 6]


class LeasesRequest(Message, frozen=True):
    filter: Annotated[LeaseFilter, 1]
    page: Annotated[Page, 2]


class Lease(Message, frozen=True):
    id: Annotated[Id, 1]
    state: Annotated[int, 2]
    price: Annotated[Amount, 3]
    created_at: Annotated[int, 4] = 0


class PaymentState(Message, frozen=True):
    withdrawn: Annotated[Amount, 6] = Amount()


class Payment(Message, frozen=True):
    state: Annotated[PaymentState, 2] = PaymentState()


class LeaseReply(Message, frozen=True):
    lease: Annotated[Lease, 1]
    payment: Annotated[Payment, 2] = Payment()


class LeasesReply(Message, frozen=True):
    leases: Annotated[tuple[LeaseReply, ...], 1] = ()
    page: Annotated[Page, 2] = Page()


class Units(Message, frozen=True):
    digits: Annotated[str, 1] = "0"


class Attribute(Message, frozen=True):
    key: Annotated[str, 1] = ""


class Gpu(Message, frozen=True):
    units: Annotated[Units, 1] = Units()
    attributes: Annotated[tuple[Attribute, ...], 2] = ()


class Resources(Message, frozen=True):
    gpu: Annotated[Gpu, 5] = Gpu()


class Offer(Message, frozen=True):
    resources: Annotated[Resources, 1] = Resources()
    count: Annotated[int, 2] = 0


class Bid(Message, frozen=True):
    price: Annotated[Amount, 3]
    offers: Annotated[tuple[Offer, ...], 5] = ()


class BidReply(Message, frozen=True):
    bid: Annotated[Bid, 1]


class BalancesRequest(Message, frozen=True):
    address: Annotated[str, 1]


class BalancesReply(Message, frozen=True):
    balances: Annotated[tuple[Amount, ...], 1] = ()


class CertificateFilter(Message, frozen=True):
    owner: Annotated[str, 1]
    state: Annotated[str, 3]


class CertificatesRequest(Message, frozen=True):
    filter: Annotated[CertificateFilter, 1]
    page: Annotated[Page, 2]


class Certificate(Message, frozen=True):
    pem: Annotated[bytes, 3]


class CertificateReply(Message, frozen=True):
    certificate: Annotated[Certificate, 1]


class CertificatesReply(Message, frozen=True):
    certificates: Annotated[tuple[CertificateReply, ...], 1] = ()


M = TypeVar("M", bound=Message)


def encode(message: Message) -> bytes:
    empty = _protobuf_class(type(message))()
    return bytes(json_format.ParseDict(msgspec.to_builtins(message), empty).SerializeToString())


def decode(data: bytes, shape: type[M]) -> M:
    try:
        fields = json_format.MessageToDict(_protobuf_class(shape).FromString(data))
        # Not strict, because protobuf's JSON form has 64-bit numbers as text.
        return msgspec.convert(fields, shape, strict=False)
    except (DecodeError, msgspec.ValidationError) as error:
        raise InputError(f"not a valid {shape.__name__}: {error}") from None


@cache
def _protobuf_class(shape: type[Message]) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="messages", syntax="proto3")
    _describe(shape, file)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(shape.__name__))


def _describe(shape: type[Message], file: Any) -> None:
    """Adds the message to the file's descriptor, with those that it contains."""
    if any(known.name == shape.__name__ for known in file.message_type):
        return
    message = file.message_type.add(name=shape.__name__)
    scalars = {str: "TYPE_STRING", bytes: "TYPE_BYTES", int: "TYPE_UINT64", bool: "TYPE_BOOL"}
    for name, annotation in get_type_hints(shape, include_extras=True).items():
        kind, number = get_args(annotation)
        label = "LABEL_OPTIONAL"
        if get_origin(kind) is tuple:
            kind, label = get_args(kind)[0], "LABEL_REPEATED"
        field = {"name": name, "json_name": name, "number": number, "label": label}
        if kind in scalars:
            message.field.add(**field, type=scalars[kind])
        else:
            message.field.add(**field, type="TYPE_MESSAGE", type_name=kind.__name__)
            _describe(kind, file)
