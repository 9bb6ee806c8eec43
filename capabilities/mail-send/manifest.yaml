id: mail.send
title: Send mail
version: "1"
shape: visitor_only
acl: role_granted
raw_tool_names: true
requires: [mail]
connectors: ["mail:send"]
visitor_tools: [send_email]
config:
  - key: allowed_recipients
    label: Further recipients
    description: Who may be mailed besides the visitor. Each is an address, or @example.com for a whole domain.
    type: string_list
    default: []
claim_gate:
  tool: send_email
  # The calendar sends these.
  except: [invit, confirm, cancel]
  patterns:
    # I've emailed it. Sent you the details.
    - '(\b(i|we)( have)? |\band |^(just )?)((e-?)?mailed|(re)?sent|forwarded|(fired|shot) (off|over|you))( (you|your|it|that|them|those|these|the|an?|our|both|over|everything|to)\b|\W*$)'
    - '\b(i|we)( have)? dropped you an? (e-?mail|note|line)|\b(i|we) (was able|were able|managed) to (send|e-?mail)\b'
    # The summary has been sent. Message sent!
    - '\b(has|have) been (sent|(e-?)?mailed|dispatched|forwarded|delivered to \S+@)|\b(e-?mail|message)( (with|to)( \S+){1,5})? ((was|is) sent|went out|has gone out)\b'
    - '(^|, (and )?)((it|that) is( all)?|e-?mail|message) sent\b|(\b(was|were|is|has) |^(\w+ ){0,2})(sent|e-?mailed|gone out|went out) to (\S+@|your (e-?mail|inbox))'
    - '\b(is|are) on (its|their) way to (\S+@|you\b|your (e-?mail|inbox))|\b(e-?mail|details|summary|info|information|notes|brochure|guide) (is|are) on (its|their) way\b'
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, mail.send]
  multiplex: true
  timeout_s: 45
  sandbox:
    host_ops: [capconfig.get, connector.invoke]
