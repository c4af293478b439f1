"""An OTLP/HTTP receiver that decodes with OpenTelemetry's own definitions.

It prints its port, and then one line of JSON for each span.
"""

import gzip
import json
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                line = {
                    "post": [self.path, self.headers["content-type"], self.headers["x-team"]],
                    "resource": plain(batch.resource.attributes),
                    "name": span.name,
                    "trace": span.trace_id.hex(),
                    "parent": span.parent_span_id.hex(),
                    "attributes": plain(span.attributes),
                    "whole": str(span),
                }
                print(json.dumps(line), flush=True)
        self.send_response(200)
        self.send_header("content-type", "application/x-protobuf")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Receiver)
print(server.server_port, flush=True)
server.serve_forever()
