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
    - '(\b(i|we)( have)? |\band |^(just )?)(e-?mailed|forwarded|resent) (you|it|that|them|those|the|an?|our)\b'
    - '\b((i|we)( have)?|and) sent( you)? (an?|the|that|your)( \S+)? (e-?mail|message)( (to|with|about|containing)\b|\W*$)'
    - '\b((i|we)( have)?|and) sent( you| over)? (it|them|that|(the|those|our|a)( \S+){0,2} (details|summary|information|info|notes|transcript|instructions|brochure|pricing|overview|faq|links?|list|copy|quote|recap|guide|pack|sheet|document|agenda))\b'
    - '(^|\b(the|your|an|that) )(e-?mail|message)( (with|to)( \S+){1,5})? ((has been|was|is) sent|went out|has gone out|is on its way)\b'
    - '^(e-?mail sent|sent( to \S+@| it|\W*$))|\b(has been|was) (e-?mailed|sent by e-?mail)\b'
    - '\b(details|summary|information|info|notes|transcript|brochure|overview|quote|recap|guide|pack) (is|are) on (its|their) way\b'
    - '\b((i|we)( have)? sent\b.{0,60}|(has been|have been|was|were) sent|gone out|went out|is on its way) to (\S+@|your (e-?mail|inbox))'
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, mail.send]
  multiplex: true
  timeout_s: 45
  sandbox:
    host_ops: [capconfig.get, connector.invoke]
