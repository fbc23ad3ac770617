"""A small Schema Registry on loopback, and the serializers of real producers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, text_format, timestamp_pb2
from google.protobuf.message_factory import GetMessageClass

from tests.input.writers import enveloped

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
FEATURES_PROTO = """name: "features.proto" syntax: "proto3"
message_type { name: "Features"
  field { name: "created_at" number: 1 type: TYPE_INT64 }
  field { name: "price" number: 2 type: TYPE_DOUBLE }
  field { name: "weight" number: 3 type: TYPE_DOUBLE proto3_optional: true oneof_index: 0 }
  field { name: "items" number: 4 type: TYPE_INT32 }
  field { name: "colour" number: 5 type: TYPE_STRING }
  field { name: "member" number: 6 type: TYPE_BOOL }
  oneof_decl { name: "_weight" } }"""
ORDER_PROTO = """name: "order.proto" syntax: "proto3" dependency: "features.proto"
message_type { name: "Other" }
message_type { name: "Order"
  field { name: "id" number: 1 type: TYPE_STRING }
  field { name: "features" number: 2 type: TYPE_MESSAGE type_name: ".Features" }
  field { name: "label" number: 3 type: TYPE_STRING } }"""


def message_class(name, *files):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in files:
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return GetMessageClass(pool.FindMessageTypeByName(name))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        subject, schemas = unquote(urlsplit(self.path).path.split("/")[2]), self.server.schemas
        if subject not in schemas:
            schemas[subject] = schema | {"id": len(schemas) + 1, "subject": subject, "version": 1}
        self.answer(200, schemas[subject])

    def do_GET(self):
        url, schemas = urlsplit(self.path), self.server.schemas
        parts = list(map(unquote, url.path.split("/")[1:]))
        self.server.logins.add(self.headers["Authorization"])
        if self.server.failure:
            return self.answer(self.server.failure, {"error_code": self.server.failure})
        found = [
            s
            for s in schemas.values()
            if parts[1] == s["subject"] or (parts[-1] == str(s["id"]) and parts[0] == "schemas")
        ]
        if not found:
            return self.answer(404, {"error_code": 40403, "message": "Schema not found"})
        is_protobuf = found[0].get("schemaType") == "PROTOBUF"
        if "format=serialized" in url.query:
            return self.answer(200, found[0]) if is_protobuf else self.answer(500, {})
        return self.answer(200, found[0] | ({"schema": "syntax = ..."} if is_protobuf else {}))

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    """While `failure` holds an HTTP status, that is its answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.schemas, self.logins, self.failure = {}, set(), None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def serialize(self, kind, rows):
        """Rows of `driver.orders`, framed."""
        client = SchemaRegistryClient({"url": self.url})
        options = {"subject.name.strategy": lambda context, name: kind}
        if kind == "avro":
            serializer = AvroSerializer(client, json.dumps(ORDER_AVRO), conf=options)
        elif kind == "json-schema":
            serializer = JSONSerializer('{"title": "Order"}', client, conf=options)
        else:
            order = message_class("Order", FEATURES_PROTO, ORDER_PROTO)
            serializer = ProtobufSerializer(order, client, options)
            rows = [order(**enveloped(row)) for row in rows]
        return [serializer(row, SerializationContext("orders", MessageField.VALUE)) for row in rows]
