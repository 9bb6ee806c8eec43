id: slip
acl: always
visitor_tools: [{name: spend, aproval: required}]
transport: {kind: sandbox_stdio, command: python3, args: [/plugin/server.py], timeout_s: 100}
