// Tracekeep preloads this script into Node agents, so that they use the sidecar as their proxy. Before
// 22.21 and 24.5 Node always ignores the proxy variables, and later it still does for a client's own
// http.Agent, so the agent's calls would silently go untraced.
//
// An error here would stop the agent, so the script keeps to syntax that old versions of Node can parse.
"use strict";

const { ChildProcess } = require("child_process");
const fs = require("fs");
const http = require("http");
const https = require("https");
const net = require("net");
const tls = require("tls");

/** @typedef {(error: Error | null, socket?: net.Socket) => void} Connected */
/** @typedef {{ protocol: string, hostname: string, port: string, servername?: string }} Origin */

/**
 * Returns whether a server is the sidecar itself, or is listed in NO_PROXY.
 * @param {URL} proxy
 * @param {string} host
 * @param {number} port
 */
function isDirect(proxy, host, port) {
  if (host === proxy.hostname && port === Number(proxy.port)) return true;
  const exceptions = (process.env.no_proxy || process.env.NO_PROXY || "").split(/[\s,]+/).filter(Boolean);
  return exceptions
    .map((exception) => exception.replace(/^\*?\./, ""))
    .some((domain) => domain === "*" || host === domain || host.endsWith(`.${domain}`));
}

/**
 * Opens a connection to a server through the sidecar.
 * @param {URL} proxy
 * @param {string} host
 * @param {number} port
 * @param {Connected} done
 */
function tunnel(proxy, host, port, done) {
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const request = http.request(proxy, { method: "CONNECT", path, agent: false }).once("error", done);
  request.end().once("connect", (response, socket, head) => {
    if (response.statusCode !== 200) {
      socket.destroy();
      return done(Object.assign(new Error(`connect ECONNREFUSED ${path}`), { code: "ECONNREFUSED" }));
    }
    if (head.length > 0) socket.unshift(head);
    done(null, socket.setNoDelay(true));
  });
}

/**
 * Opens a connection for fetch.
 * @param {URL} proxy
 * @param {Origin} origin
 * @param {Connected} done
 */
function connectForFetch(proxy, origin, done) {
  const isSecure = origin.protocol === "https:";
  const host = origin.hostname;
  const port = Number(origin.port) || (isSecure ? 443 : 80);

  /** @type {Connected} */
  const connected = (error, socket) => {
    if (error || !isSecure) return done(error, socket);
    const servername = origin.servername || (net.isIP(host) ? undefined : host);
    const secured = tls.connect({ socket, host, servername, ALPNProtocols: ["http/1.1"] });
    secured.once("error", done).once("secureConnect", () => done(null, secured.off("error", done)));
  };
  if (!isDirect(proxy, host, port)) return tunnel(proxy, host, port, connected);
  const socket = net.connect({ host, port, noDelay: true }).once("error", done);
  socket.once("connect", () => connected(null, socket.off("error", done)));
}

/** @param {URL} proxy */
function proxyFetch(proxy) {
  // Node loads its HTTP client on first use, and leaves its dispatcher under this key.
  new Headers();
  const key = Symbol.for("undici.globalDispatcher.1");
  const dispatcher = Reflect.get(global, key);
  if (dispatcher) Reflect.set(global, key, new dispatcher.constructor({ connect: connectForFetch.bind(null, proxy) }));
}

/**
 * Sends the connections of every http.Agent or https.Agent through the sidecar.
 * @param {URL} proxy
 * @param {typeof http.Agent} Agent
 */
function proxyAgents(proxy, Agent) {
  const connect = Reflect.get(Agent.prototype, "createConnection");

  /**
   * @this {http.Agent}
   * @param {any[]} args
   */
  function createConnection(...args) {
    const [options = {}, done] = args;
    const port = Number(options.port);
    const host = options.host || "localhost";
    // With any of these, the caller has chosen its own way to the server.
    const hasOwnRoute = options.proxyEnv || options.socket || options.socketPath || options.lookup;
    if (hasOwnRoute || !port || typeof done !== "function" || isDirect(proxy, host, port)) {
      return Reflect.apply(connect, this, args);
    }

    tunnel(proxy, host, port, (error, tunnelled) => {
      if (error || !tunnelled) return done(error);
      try {
        const isSecure = Agent === https.Agent;
        const socket = isSecure ? Reflect.apply(connect, this, [{ ...options, socket: tunnelled }]) : tunnelled;
        if (options.timeout) socket.setTimeout(options.timeout);
        done(null, socket);
      } catch (badOptions) {
        tunnelled.destroy();
        done(badOptions);
      }
    });
  }
  Reflect.set(Agent.prototype, "createConnection", createConnection);
}

/** Adds Tracekeep's variables to a child's own environment, unless that has them. */
function traceChildren() {
  const { copied, fixed } = JSON.parse(fs.readFileSync(`${__dirname}/child-variables.json`, "utf8"));
  const variables = { ...fixed };
  for (const name of copied) {
    if (name in process.env) variables[name] = process.env[name];
  }
  const spawn = Reflect.get(ChildProcess.prototype, "spawn");

  /**
   * @this {ChildProcess}
   * @param {{ envPairs?: string[] }} options
   */
  function spawnTraced(options) {
    const pairs = (options && options.envPairs) || [];
    for (const [name, value] of Object.entries(variables)) {
      if (!pairs.some((pair) => pair.startsWith(`${name}=`))) pairs.push(`${name}=${value}`);
    }
    return Reflect.apply(spawn, this, [options]);
  }
  Reflect.set(ChildProcess.prototype, "spawn", spawnTraced);
}

if (process.env.TRACEKEEP_PROXY) {
  traceChildren();
  const proxy = new URL(process.env.TRACEKEEP_PROXY);
  proxyAgents(proxy, http.Agent);
  proxyAgents(proxy, https.Agent);
  // With --jitless there is no WebAssembly, and loading fetch would fail.
  const hasFetch = "Headers" in global && "WebAssembly" in global;
  if (hasFetch && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) proxyFetch(proxy);
}
