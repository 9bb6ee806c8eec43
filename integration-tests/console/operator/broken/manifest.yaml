# A server that never starts, and says why in several lines.
id: broken
transport: {kind: sandbox_stdio, command: /usr/bin/python3, args: [-c, import lost_module]}
