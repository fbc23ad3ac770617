"""A small Schema Registry on loopback, and the serializers of real producers."""

import base64
import json
import re
import tempfile
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import fastavro
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message_factory import GetMessageClass
from grpc_tools import protoc

from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.decode.decoder import Decoder
from tests.input.driver import Driver
from tests.input.writers import enveloped

CAPTURES = Path(__file__).with_name("debezium")
ORDER_AVRO = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "label", "type": ["null", "string"]},
        {"name": "id", "type": "string"},
        {"name": "created_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "price", "type": "double"},
        {"name": "weight", "type": ["null", "double"]},
        {"name": "items", "type": "int"},
        {"name": "colour", "type": "string"},
        {"name": "member", "type": "boolean"},
    ],
}
# The features are a message of an imported file, and Order is not its file's first message.
ORDER_PROTOS = {
    "features.proto": """syntax = "proto3";
        message Features { int64 created_at = 1; double price = 2; optional double weight = 3;
          int32 items = 4; string colour = 5; bool member = 6; }""",
    "order.proto": """syntax = "proto3"; import "features.proto";
        message Other {}
        message Order { string id = 1; Features features = 2; string label = 3; }""",
}
DECIMAL_PROTO = """syntax = "proto3"; package confluent.type;
    message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"""


@cache
def message_classes(text, *imports):
    """A function from names to a producer's classes. An import is a file's name and text."""
    pool = descriptor_pool.DescriptorPool()
    sources = {"order.proto": text, "confluent/type/decimal.proto": DECIMAL_PROTO, **dict(imports)}
    with tempfile.TemporaryDirectory() as folder:
        for name, source in sources.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(source)
        paths = f"-I{folder}", f"-I{files('grpc_tools') / '_proto'}"
        assert not protoc.main(["", *paths, "--include_imports", f"-o{folder}/out", "order.proto"])
        compiled = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "out").read_bytes())
    for file in compiled.file:
        pool.Add(file)
    return lambda name: GetMessageClass(pool.FindMessageTypeByName(name))


def framed(schema_id, body):
    return schema_id.to_bytes(5) + body


def avro_bytes(schema, value):
    fastavro.schemaless_writer(out := BytesIO(), schema, value)
    return out.getvalue()


def decoder_for(registry=None, **chosen):
    url = {"registry_url": registry.url} if registry else {}
    return Decoder(Driver(**url | chosen).settings, 0, topic="orders")


def decode(decoder, values):
    return decoder.decode(Batch(range(len(values)), [None] * len(values), values, []))


def context_of(subject):
    return re.match(r"(:\.[^:]*:)?", subject)[0]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        subject, server = unquote(urlsplit(self.path).path.split("/")[2]), self.server
        if schema.get("schemaType") == "PROTOBUF":  # It comes compiled, and is served as text.
            file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(schema["schema"]))
            schema["schema"] = ORDER_PROTOS[file.name]
        if subject not in server.schemas:
            server.add(subject, **schema)
        self.answer(200, server.schemas[subject])

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        server.logins.add(self.headers["Authorization"])
        server.requests.append(self.path)
        if failure := server.failure(self.path) if callable(server.failure) else server.failure:
            is_status = isinstance(failure, int)
            return self.answer(*((failure, {"error_code": failure}) if is_status else failure))
        path, query = list(map(unquote, url.path.split("/")[1:])), parse_qs(url.query)
        subject, context = query.get("subject", [""])[0], ""
        if path[0] == "contexts":
            context, path = f":{path[1]}:", path[2:]
        match path:
            case ["schemas", "ids", number, *rest] if int(number) < 2**31:
                found, code = server.find(int(number), context, subject), 40403
                if found and rest == ["versions"]:
                    return self.answer(200, [{"subject": found["subject"], "version": 1}])
            case ["subjects", name, "versions", _]:
                found, code = (
                    server.schemas.get(name if context_of(name) else context + name),
                    40401,
                )
            case _:
                found, code = None, 404
        if found and found.get("references") and "format" in query:
            return self.answer(500, {})  # as Karapace does; else it is ignored, as by Redpanda
        return self.answer(200, found) if found else self.answer(404, {"error_code": code})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    """`failure` overrules it: a status, a status and a body, or a function of the path to one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.schemas, self.logins, self.requests, self.failure = {}, set(), [], None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, subject, schema, **more):
        """Registers a schema, and gives its ID. Each context counts from 1."""
        number = 1 + sum(context_of(other) == context_of(subject) for other in self.schemas)
        text = schema if isinstance(schema, str) else json.dumps(schema)
        self.schemas[subject] = more | {
            "schema": text,
            "id": number,
            "subject": subject,
            "version": 1,
        }
        return number

    def find(self, number, context, subject):
        """As Confluent's does: under the subject in any context, and then under any subject."""
        found = [schema for schema in self.schemas.values() if schema["id"] == number]
        named = [s for s in found if not context and s["subject"].split(":")[-1] == subject]
        return next(iter(named + [s for s in found if context_of(s["subject"]) == context]), None)

    def read(self, schema, *bodies, **more):
        """The features that each body gives under a new schema. None may be refused."""
        number = self.add(f"subject-{len(self.schemas)}", schema, **more)
        decoded = decode(decoder_for(self), [framed(number, body) for body in bodies])
        assert not decoded.refused, decoded.refused
        return decoded.records.features

    def serialize(self, kind, rows):
        """Rows of `driver.orders`, framed."""
        client = SchemaRegistryClient({"url": self.url})
        options = {"subject.name.strategy": lambda context, name: kind}
        if kind == "avro":
            serializer = AvroSerializer(client, json.dumps(ORDER_AVRO), conf=options)
        elif kind == "json-schema":
            serializer = JSONSerializer('{"title": "Order"}', client, conf=options)
        else:
            order = message_classes(ORDER_PROTOS["order.proto"], *ORDER_PROTOS.items())("Order")
            serializer = ProtobufSerializer(order, client, options)
            rows = [order(**enveloped(row)) for row in rows]
        return [serializer(row, SerializationContext("orders", MessageField.VALUE)) for row in rows]
