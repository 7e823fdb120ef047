"""Checks that all in the given .proto files is as in the client's own descriptors."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2  # type: ignore[import-not-found, import-untyped, unused-ignore]
from grpc_tools import protoc  # type: ignore[import-not-found]
from rocketmq.grpc_protocol import definition_pb2, service_pb2  # type: ignore[import-not-found]

Facts = Iterator[tuple[object, ...]]


def compile_ours(files: list[Path]) -> Any:
    includes = {resources.files("grpc_tools") / "_proto", *(file.parent for file in files)}
    with tempfile.NamedTemporaryFile() as output:
        options = [*(f"-I{each}" for each in includes), f"--descriptor_set_out={output.name}"]
        if protoc.main(["protoc", *options, *map(str, files)]) != 0:
            sys.exit("protoc refuses the files")
        return descriptor_pb2.FileDescriptorSet.FromString(output.read()).file


def type_facts(scope: str, messages: Iterable[Any], enums: Iterable[Any]) -> Facts:
    for enum in enums:
        yield from ((scope, enum.name, value.name, value.number) for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            shape = field.type, field.type_name, field.label, field.HasField("oneof_index")
            yield name, field.name, field.number, *shape
        yield from type_facts(name, message.nested_type, message.enum_type)


def facts(files: Iterable[Any]) -> Facts:
    for file in files:
        yield from type_facts(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for call in service.method:
                streams = call.client_streaming, call.server_streaming
                yield service.name, call.name, call.input_type, call.output_type, *streams


def main() -> None:
    ours = set(facts(compile_ours([Path(name) for name in sys.argv[1:]])))
    theirs = (
        descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for module in (definition_pb2, service_pb2)
    )
    if not ours:
        sys.exit("the files define nothing")
    if strays := ours - set(facts(theirs)):
        sys.exit(f"the client has none of {sorted(strays, key=str)}")


if __name__ == "__main__":
    main()
