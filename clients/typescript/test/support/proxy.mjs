// A TCP proxy in front of the mesh, whose connections a test can cut.

import { once } from "node:events";
import { connect, createServer } from "node:net";
import { stateFile } from "./mesh.mjs";

export async function startProxy(t) {
  const [host, port] = stateFile("address").split(":");
  const sockets = new Set();
  const proxy = {
    connections: 0,
    /** Drop each new connection at once. */
    refusing: false,
    /** Cut, once, in place of passing on an answer that holds this text. */
    cutAt: "",
    cut: () => sockets.forEach((socket) => socket.destroy()),
  };
  const server = createServer((client) => {
    proxy.connections++;
    if (proxy.refusing) return client.destroy();
    const mesh = connect({ host, port, noDelay: true });
    for (const [socket, other] of [[client, mesh], [mesh, client]]) {
      sockets.add(socket.on("error", () => {}).on("close", () => (sockets.delete(socket), other.destroy())));
    }
    client.pipe(mesh);
    mesh.on("data", (bytes) => {
      if (!proxy.cutAt || !bytes.includes(proxy.cutAt)) return client.write(bytes);
      proxy.cutAt = "";
      proxy.cut();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => (server.close(), proxy.cut()));
  return Object.assign(proxy, { address: `127.0.0.1:${server.address().port}` });
}
