id: shop
visitor_tools:
  [{name: refund, approval: required}, order, held, report, release, count, coupon, echo, picture, fail, crash, card,
    ask, storage, pages, who, slow, bare]
config:
  - {key: coupons, type: int, default: 1}
role_config:
  - {key: tier, type: string, default: basic}
quotas:
  - {name: coupons, config_key: coupons, per: call, tools: [coupon]}
claim_gate: {tool: order, phrases: ["i have ordered"]}
tables:
  - {name: stock, columns: [{name: item, type: string}]}
transport:
  kind: sandbox_stdio
  command: node
  args: [/plugin/server.mjs, shop]
  multiplex: true
  timeout_s: 60
  sandbox:
    host_ops: [capconfig.get, capstore.insert, capstore.count, capstore.query_records, capstore.update, capstore.delete,
      capstore.delete_by_id, capstore.claim, capstore.release, data.query]
