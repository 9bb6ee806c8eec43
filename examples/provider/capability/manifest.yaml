id: shop
title: Orders and stock
acl: always
visitor_tools:
  - orders
  - {name: stock, requires: ["warehouse:stock.read"]}
connectors: ["warehouse:stock"]
transport:
  kind: sandbox_stdio
  command: /usr/bin/python3
  args: [/plugin/server.py]
  sandbox:
    host_ops: [orders.list, connector.invoke]
