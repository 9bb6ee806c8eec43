// Sends `fetch`, `http` and `https` through the sandbox's proxy, where Node cannot do that itself.
// This is a convenience and no guard: without it, the sandbox has no network.
"use strict";

const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

const proxy = new URL(process.env.HTTP_PROXY || "http://127.0.0.1:3128");
const direct = (process.env.NO_PROXY || "").split(",");

function tunnel(host, port, done) {
  if (direct.includes(host) || (host === proxy.hostname && String(port) === proxy.port)) {
    return done(null, net.connect(port, host));
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  http
    .request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path, agent: false })
    .on("error", done)
    .on("connect", (response, socket) => {
      if (response.statusCode === 200) return done(null, socket);
      socket.destroy();
      done(new Error(`the sandbox's proxy answered ${response.statusCode} for ${path}`));
    })
    .end();
}

function connect(options, secure, done) {
  tunnel(options.host, options.port, (error, socket) => {
    if (error || !secure) return done(error, socket);
    const servername = options.servername || (net.isIP(options.host) ? undefined : options.host);
    done(null, tls.connect({ ...options, path: undefined, servername, socket }));
  });
}

if (!process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  http.globalAgent.createConnection = (options, done) => connect(options, false, done);
  https.globalAgent.createConnection = (options, done) => connect(options, true, done);

  // Every copy of undici finds its dispatcher under this symbol. Node's own copy sets it when it is first used.
  const key = Symbol.for("undici.globalDispatcher.1");
  void globalThis.Headers;
  const Agent = globalThis[key]?.constructor;
  if (Agent) {
    globalThis[key] = new Agent({
      connect({ hostname, port, protocol }, done) {
        const secure = protocol === "https:";
        connect({ host: hostname.replace(/^\[|\]$/g, ""), port: port || (secure ? 443 : 80) }, secure, done);
      },
    });
  }
}
