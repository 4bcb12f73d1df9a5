// Preloaded into a scanned Node.js server: lists its pending timers, and fires them early.
// ../probe_listener.py describes the protocol.
const { AsyncLocalStorage, AsyncResource } = require("node:async_hooks");
const { subscribe } = require("node:diagnostics_channel");
const { syncBuiltinESMExports } = require("node:module");
const { connect, Socket } = require("node:net");
const { createInterface } = require("node:readline");
const timers = require("node:timers");
const timerPromises = require("node:timers/promises");
const { getCallSites, promisify } = require("node:util");
const background = require("./background.cjs");

const MIN_DELAY_MS = 20;
const NANOSECONDS_PER_SECOND = 1_000_000_000n;
const MAX_FRAME_COUNT = 40;
const SITE_FRAME_COUNT = 2;
const MAX_ROOT_COUNT = 20;
const DATABASE_CLIENT = /node_modules\/(pg|pg-pool|postgres|tarn|sequelize-pool|generic-pool)\//;
const HTTP_SERVER = /^node:.*http.server/;
const HOUSEKEEPING = /keep_?alive|heartbeat|(?<![a-z])ping|idle|clean|close|cancel|abort/i;
const MAX_HOUSEKEEPING_DELAY_MS = 60_000;
const SOCKET_TIMEOUT_NAME = "socket timeout";
const JOB_SCHEDULER = /node_modules\/.*(cron|schedul)/;
const IDLE_RESOURCE_TYPES = new Set(["TCPServerWrap", "TCPSocketWrap", "Timeout"]);

/**
 * @typedef {object} Origin
 * @property {string} caller
 * @property {string} site
 * @property {boolean} isLibraryTimer
 * @property {"work" | "housekeeping" | "connection"} kind
 * @property {import("node:util").CallSiteObject[]} projectFrames
 */

/**
 * @typedef {object} Timer
 * @property {Origin | undefined} origin Without one, the timer is neither listed nor fired.
 * @property {number} delayMs
 * @property {number} offsetMs That of the clock when the timer was set.
 * @property {number} dueTime
 * @property {() => void} fire
 * @property {() => boolean} isCleared
 */

/** @type {Map<number, Timer>} */
const pendingTimers = new Map();
/** @type {Set<import("node:net").Socket>} */
const clientSockets = new Set();
/** @type {AsyncLocalStorage<Origin | undefined>} That of the timer whose callback is running. */
const firingOrigin = new AsyncLocalStorage();
const getTime = performance.now.bind(performance);
const RealDate = Date;
const ShiftedDate = new Proxy(Date, {
  apply: () => new RealDate(Date.now()).toString(),
  construct: (target, values, newTarget) =>
    Reflect.construct(target, values.length ? values : [Date.now()], newTarget),
});
/** @type {Map<string, import("./jobs.cjs").JobRoots>} By the site of a timer. */
const startupJobs = new Map();
let hasStarted = false;
let lastId = 0;
let offsetMs = 0;
let hasStartedProcess = false;

/** @param {import("node:util").CallSiteObject} frame */
function formatFrame({ scriptName, lineNumber }) {
  return `${scriptName.replace("file://", "")}:${lineNumber}`;
}

/**
 * Return where the caller sets a timer, or undefined if the timer is too short to list.
 * @param {number} delayMs
 * @param {string} callbackName
 */
function findOrigin(delayMs, callbackName) {
  if (!(delayMs >= MIN_DELAY_MS)) return undefined;
  const frames = getCallSites(MAX_FRAME_COUNT).filter(
    ({ scriptName }) => scriptName && scriptName !== __filename,
  );
  const caller = frames[0] ? formatFrame(frames[0]) : "node:";
  const projectFrames = frames.filter(({ scriptName }) => !/^node:|node_modules/.test(scriptName));
  const isTimeout = callbackName === SOCKET_TIMEOUT_NAME || caller.startsWith("node:");
  const isLibraryCleanup =
    frames[0] !== projectFrames[0] &&
    HOUSEKEEPING.test(callbackName) &&
    !JOB_SCHEDULER.test(caller);
  /** @type {Origin["kind"]} */
  let kind = "work";
  if (DATABASE_CLIENT.test(caller)) kind = "connection";
  else if ((isTimeout || isLibraryCleanup) && delayMs <= MAX_HOUSEKEEPING_DELAY_MS)
    kind = HTTP_SERVER.test(caller) ? "connection" : "housekeeping";
  // A scheduler sets the next timer of each of its jobs on the same line.
  const previous = firingOrigin.getStore();
  if (!projectFrames.length && previous?.caller === caller) return { ...previous, kind };
  const site = projectFrames.slice(0, SITE_FRAME_COUNT).map(formatFrame).join(" from ") || caller;
  return { caller, site, isLibraryTimer: projectFrames.length === 0, kind, projectFrames };
}

/**
 * @param {number} id
 * @param {Omit<Timer, "offsetMs" | "dueTime">} timer
 */
function addTimer(id, timer) {
  pendingTimers.set(id, { ...timer, offsetMs, dueTime: getTime() + timer.delayMs });
}

/**
 * @param {Origin | undefined} origin
 * @param {unknown[]} values The callback and its arguments. A sleep has none.
 */
function addStartupJob(origin, values) {
  if (hasStarted || origin?.kind !== "work") return;
  const isSleep = !values.length || /^function \(\) \{ \[native/.test(String(values[0]));
  const frames = isSleep ? [...origin.projectFrames] : [];
  const roots = startupJobs.get(origin.site) ?? { values: /** @type {unknown[]} */ ([]), frames };
  startupJobs.set(origin.site, roots);
  if (roots.values.length < MAX_ROOT_COUNT) roots.values.push(...values);
}

/**
 * @param {typeof setTimeout} setTimer
 * @param {boolean} repeats
 */
function wrapSetTimer(setTimer, repeats) {
  /** @type {(callback: (...values: unknown[]) => void, ms: number, ...values: unknown[]) => {}} */
  const setTrackedTimer = (callback, delay, ...values) => {
    if (typeof callback !== "function") return setTimer(callback, delay);
    const [id, delayMs] = [++lastId, Number(delay) || 0];
    const origin = findOrigin(delayMs, callback.name);
    addStartupJob(origin, [callback, ...values]);
    const fire = AsyncResource.bind(() => {
      if (!pendingTimers.delete(id)) return; // It has been fired early.
      if (repeats) trackTimer();
      firingOrigin.run(origin, () => callback.apply(handle, values));
    });
    const handle = setTimer(fire, delay);
    // Node.js has no public way to ask whether a timer has been cleared.
    const isCleared = () => Reflect.get(handle, "_destroyed");
    const trackTimer = () => addTimer(id, { origin, delayMs, fire, isCleared });
    const refresh = handle.refresh.bind(handle);
    handle.refresh = () => {
      trackTimer();
      return refresh();
    };
    trackTimer();
    return handle;
  };
  return setTrackedTimer;
}

/** @param {typeof timerPromises.setTimeout} sleep */
function wrapSleep(sleep) {
  /** @type {(ms: number, value?: unknown, options?: {}) => Promise<unknown>} */
  const sleepTracked = (delay, value, options) => {
    const [id, delayMs] = [++lastId, Number(delay) || 0];
    const origin = findOrigin(delayMs, "");
    addStartupJob(origin, []);
    return new Promise((resolve, reject) => {
      addTimer(id, { origin, delayMs, fire: () => resolve(value), isCleared: () => false });
      sleep(delay, value, options).then(resolve, reject);
    }).finally(() => pendingTimers.delete(id));
  };
  return sleepTracked;
}

/** Unlike `AbortSignal.timeout`, a socket does not set its timer through `setTimeout`. */
function trackSocketTimeouts() {
  const setSocketTimeout = Socket.prototype.setTimeout;
  /** @type {WeakMap<Socket, number>} */
  const timerIds = new WeakMap();
  Socket.prototype.setTimeout = function (delayMs, callback) {
    setSocketTimeout.call(this, delayMs, callback);
    if (!timerIds.has(this))
      this.on("timeout", () => pendingTimers.delete(timerIds.get(this) ?? 0));
    const id = ++lastId;
    timerIds.set(this, id);
    addTimer(id, {
      origin: findOrigin(delayMs, SOCKET_TIMEOUT_NAME),
      delayMs,
      fire: () => setSocketTimeout.call(this, 0).emit("timeout"),
      isCleared: () => !delayMs || this.destroyed || timerIds.get(this) !== id,
    });
    return this;
  };
}

/** Leave out those of libraries, which limit a wait for a worker thread. */
function trackAtomicWaits() {
  const { waitAsync } = Atomics;
  /** @type {(...values: [Int32Array, number, number, number]) => unknown} */
  const waitTracked = (...values) => {
    const [result, timeoutMs] = [waitAsync(...values), values[3]];
    const isLibrary = /^node:|node_modules/.test(getCallSites(2)[1]?.scriptName ?? "node:");
    if (isLibrary || !result.async || !Number.isFinite(timeoutMs)) return result;
    const sleep = wrapSleep(/** @type {any} */ (() => result.value));
    return { async: true, value: sleep(timeoutMs, "timed-out") };
  };
  Object.assign(Atomics, { waitAsync: waitTracked });
}

/** Add `offsetMs` to the clocks. The application may keep a reference to these functions. */
function installClock() {
  const getDate = Date.now;
  Date.now = () => getDate() + offsetMs;
  performance.now = () => getTime() + offsetMs;

  const [getUptime, getRealNanoseconds] = [process.uptime, process.hrtime.bigint];
  const bigint = () => getRealNanoseconds() + BigInt(offsetMs) * 1_000_000n;
  /** @type {(start?: [number, number]) => [number, number]} */
  const getInterval = ([seconds, nanoseconds] = [0, 0]) => {
    const elapsed = bigint() - BigInt(seconds) * NANOSECONDS_PER_SECOND - BigInt(nanoseconds);
    return [Number(elapsed / NANOSECONDS_PER_SECOND), Number(elapsed % NANOSECONDS_PER_SECOND)];
  };
  process.hrtime = Object.assign(getInterval, { bigint });
  process.uptime = () => getUptime() + offsetMs / 1000;

  if (typeof Temporal === "undefined") return;
  const { Now } = Temporal;
  const getInstant = Now.instant;
  Now.instant = () => getInstant().add({ milliseconds: offsetMs });
  Now.zonedDateTimeISO = (zone = Now.timeZoneId()) => Now.instant().toZonedDateTimeISO(zone);
  Now.plainDateTimeISO = (zone) => Now.zonedDateTimeISO(zone).toPlainDateTime();
  Now.plainDateISO = (zone) => Now.zonedDateTimeISO(zone).toPlainDate();
  Now.plainTimeISO = (zone) => Now.zonedDateTimeISO(zone).toPlainTime();
}

/** @param {number} seconds */
function setClockOffset(seconds) {
  offsetMs = Math.ceil(seconds * 1000);
  // The proxy is not the `constructor` of its instances, so it is in place only during a shift.
  if (Date === RealDate || Date === ShiftedDate)
    globalThis.Date = offsetMs ? ShiftedDate : RealDate;
}

/** Return for how long only a request or the database can make this process run any code. */
function getIdleSeconds() {
  const databasePort = Number(process.env.PGPORT);
  const isBusy =
    hasStartedProcess ||
    clientSockets.values().some((socket) => socket.remotePort !== databasePort) ||
    process.getActiveResourcesInfo().some((type) => !IDLE_RESOURCE_TYPES.has(type)) ||
    Object.keys(require.cache).some((path) => path.endsWith(".node"));
  if (isBusy) return 0;
  const dueTimes = pendingTimers.values().map((timer) => timer.dueTime);
  return (dueTimes.reduce((a, b) => Math.min(a, b), Number.MAX_SAFE_INTEGER) - getTime()) / 1000;
}

function buildResponse() {
  const listedTimers = [];
  for (const [id, timer] of pendingTimers) {
    if (timer.isCleared()) {
      pendingTimers.delete(id);
    } else if (timer.origin) {
      const durationsMs = [timer.delayMs, timer.offsetMs, timer.dueTime - getTime()];
      const { site, isLibraryTimer, kind } = timer.origin;
      listedTimers.push([id, site, isLibraryTimer, kind, ...durationsMs.map((ms) => ms / 1000)]);
    }
  }
  return { timers: listedTimers, idle_seconds: getIdleSeconds() };
}

function listVariables() {
  return startupJobs.size ? require("./jobs.cjs").listVariables(startupJobs) : [];
}

/** @param {string} path */
function serveRequests(path) {
  const socket = connect(path).unref();
  socket.write(`${process.pid}\n`);
  createInterface({ input: socket })
    .on("error", () => socket.destroy())
    .on("line", async (line) => {
      const [firedId, offsetSeconds, listing] = JSON.parse(line);
      hasStarted ||= listing === "running";
      const timer = pendingTimers.get(firedId);
      setClockOffset(offsetSeconds);
      // An exception in the callback is uncaught, as it would be at the due time.
      if (timer && !timer.isCleared()) process.nextTick(timer.fire);
      await timerPromises.setImmediate(); // Other events that are ready come first.
      const lists = listing && {
        variables: listVariables(),
        blocked_work: background.listBlockedWork(),
      };
      socket.write(`${JSON.stringify({ ...buildResponse(), ...lists })}\n`);
    });
}

function trackSocketsAndProcesses() {
  subscribe("net.client.socket", (message) => {
    const { socket } = /** @type {{socket: import("node:net").Socket}} */ (message);
    clientSockets.add(socket.once("close", () => clientSockets.delete(socket)));
  });
  subscribe("child_process", () => {
    hasStartedProcess = true;
  });
}

if (process.env.WRITESKEW_PROBE) {
  const sleep = wrapSleep(timerPromises.setTimeout);
  const trackedTimers = {
    setTimeout: Object.assign(wrapSetTimer(setTimeout, false), { [promisify.custom]: sleep }),
    setInterval: wrapSetTimer(/** @type {typeof setTimeout} */ (setInterval), true),
  };
  Object.assign(globalThis, trackedTimers);
  Object.assign(timers, trackedTimers);
  Object.assign(timerPromises, {
    setTimeout: sleep,
    /** @type {(ms: number, value?: unknown, options?: {}) => AsyncGenerator<unknown>} */
    async *setInterval(delayMs, value, options) {
      while (true) yield await sleep(delayMs, value, options);
    },
  });
  timerPromises.scheduler.wait = async (delayMs, options) => {
    await sleep(delayMs, undefined, options);
  };
  trackSocketTimeouts();
  trackAtomicWaits();
  installClock();
  syncBuiltinESMExports();
  serveRequests(process.env.WRITESKEW_PROBE);
  trackSocketsAndProcesses();
  background.trackRequests();
  background.reportExceptions(`${process.env.WRITESKEW_PROBE}.exceptions`);
}
