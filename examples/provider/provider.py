"""A shop's backend as a capmesh provider: the op `orders.list`, and the connector `warehouse`."""

import argparse
import hmac
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from capmesh.hostdesk.v1 import provider_pb2 as api
from capmesh.hostdesk.v1 import provider_pb2_grpc as api_grpc

# These stand for the backend's own database.
ORDERS = [
    {"tenant": "acme", "customer": "user:1", "id": "A-100", "status": "shipped"},
    {"tenant": "acme", "customer": "user:1", "id": "A-102", "status": "open"},
    {"tenant": "acme", "customer": "user:2", "id": "A-101", "status": "open"},
    {"tenant": "globex", "customer": "user:1", "id": "G-100", "status": "open"},
]
STOCK = {"acme": {"anvil": 3, "rocket": 0}}


def result(value: object) -> api.InvokeResponse:
    return api.InvokeResponse(result_json=json.dumps(value))


def error(code: str, message: str) -> api.InvokeResponse:
    return api.InvokeResponse(error=api.OpError(code=code, message=message))


def list_orders(tenant: str, subject: str, status: object) -> api.InvokeResponse:
    if status not in (None, "open", "shipped"):
        return error("invalid", "status must be open or shipped")
    own = [order for order in ORDERS if order["tenant"] == tenant and order["customer"] == subject]
    wanted = [order for order in own if status in (None, order["status"])]
    return result({"orders": [{"id": order["id"], "status": order["status"]} for order in wanted]})


def count_stock(tenant: str, arguments: object) -> api.InvokeResponse:
    if tenant not in STOCK:
        return error("not_configured", "this shop has no warehouse")
    item = arguments.get("item") if isinstance(arguments, dict) else None
    if not isinstance(item, str) or item not in STOCK[tenant]:
        return error("not_found", "there is no such item")
    return result({"count": STOCK[tenant][item]})


class Shop(api_grpc.ProviderServiceServicer):
    def __init__(self, key: str) -> None:
        self.authorization = f"Bearer {key}".encode()

    def authenticate(self, context: grpc.ServicerContext) -> None:
        """Whoever can call a provider can name any tenant, so only hostdesk may."""
        shown = dict(context.invocation_metadata()).get("authorization", "")
        if not hmac.compare_digest(str(shown).encode(), self.authorization):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong key")

    def Describe(self, request: api.DescribeRequest, context: grpc.ServicerContext) -> api.DescribeResponse:
        self.authenticate(context)
        return api.DescribeResponse(ops=["orders.list"], connectors=[api.Connector(name="warehouse")])

    def CheckConnector(
        self, request: api.CheckConnectorRequest, context: grpc.ServicerContext
    ) -> api.CheckConnectorResponse:
        self.authenticate(context)
        connected = request.tenant in STOCK
        return api.CheckConnectorResponse(connected=connected, operations=["stock.read"] if connected else [])

    def Invoke(self, request: api.InvokeRequest, context: grpc.ServicerContext) -> api.InvokeResponse:
        self.authenticate(context)
        # The fields come from the sandbox. Whose call it is comes from `request.context` alone.
        fields: dict[str, Any] = json.loads(request.request_json)
        if request.op == "orders.list":
            return list_orders(request.context.tenant, request.context.subject, fields.get("status"))
        if request.op == "connector.invoke" and fields["verb"] == "stock":
            return count_stock(request.context.tenant, fields["args"])
        return error("invalid", "there is no such op or verb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listen", default="127.0.0.1:7500", metavar="HOST:PORT")
    parser.add_argument("--key-file", type=Path, required=True, help="the key that hostdesk shows")
    options = parser.parse_args()
    server = grpc.server(ThreadPoolExecutor(max_workers=8), maximum_concurrent_rpcs=256)
    api_grpc.add_ProviderServiceServicer_to_server(Shop(options.key_file.read_text().strip()), server)
    server.add_insecure_port(options.listen)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
