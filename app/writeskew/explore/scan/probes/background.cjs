// Observes the work of a scanned Node.js server that outlasts a response, apart from its timers.
const { subscribe } = require("node:diagnostics_channel");
const { appendFileSync } = require("node:fs");

/** @type {Map<object, string>} The host of each outgoing request that awaits its response. */
const pendingRequests = new Map();

function trackRequests() {
  /** @type {(channel: string, listener: (request: any) => unknown) => void} */
  const observe = (channel, listener) =>
    subscribe(channel, (message) => listener(Reflect.get(Object(message), "request")));
  for (const channel of ["undici:request:create", "http.client.request.created"])
    observe(channel, (request) =>
      pendingRequests.set(request, `${request.origin ?? request.host}`),
    );
  for (const channel of [
    "undici:request:headers",
    "undici:request:error",
    "http.client.response.finish",
    "http.client.request.error",
  ])
    observe(channel, (request) => pendingRequests.delete(request));
}

function listBlockedWork() {
  return [...pendingRequests]
    .filter(([request]) => !Reflect.get(request, "destroyed"))
    .map(([, host]) => `A request to ${host}`);
}

/** @param {string} path It gets a line for each exception, before the process exits. */
function reportExceptions(path) {
  process.on("uncaughtExceptionMonitor", (error) => {
    const { code, severity } = Object(error);
    appendFileSync(path, `${JSON.stringify([String(error), severity ? code : null])}\n`);
  });
}

module.exports = { listBlockedWork, reportExceptions, trackRequests };
