// Lists the variables that the job of a timer can reach, without running any of its code.
// The search follows the names in the project's functions. Of the libraries it enters only
// schedulers, in which each function of the project is a job of its own.
const { hash } = require("node:crypto");
const { Session } = require("node:inspector");
const { types } = require("node:util");

const JOB_SCHEDULER = /node_modules\/.*(cron|schedul)/;
const SQL_WRITE =
  /\b(insert\s+into|update(\s+\S+){0,3}\s+set\b|delete\s+from|merge\s+into|(call|select)\s+[\w.]+\([^)]*\$)/i;
const ORM_WRITE =
  /(?<!Object)\.((insert|upsert|bulk)\w*|(create|update|delete)(Many|Table|From)|create|update|save|(in|de)crement)\(|\.(delete|destroy)\(\{/;
const CLOCK = /\b(Date|Temporal|performance|hrtime)\b/;
/** Comments, the text of strings, and caches that are only emptied. */
const IGNORED_SOURCE =
  /\/\/.*|\/\*[\s\S]*?\*\/|"(\\.|[^"\n])*"|'(\\.|[^'\n])*'|`(\\.|[^`])*`|[\w$#]+\.clear\(/g;
/** Of a larger container, only the size and the last items are compared. */
const MAX_ITEM_COUNT = 200;
/** A job that reaches more is part of a bundle, in which libraries cannot be told apart. */
const MAX_FUNCTION_COUNT = 200;
const MAX_OBJECT_COUNT = 10_000;

/** @typedef {{values: unknown[], frames: import("node:util").CallSiteObject[]}} JobRoots */
/** @typedef {{source: string, names: Set<string>, file: string, line: number}} Definition */

const session = new Session();
/** Passes values between this module and the inspector, which refers to them by ID. */
const mailbox = { values: /** @type {any[]} */ ([]), objectId: "" };
/** @type {Map<string, string>} */
const scriptFiles = new Map();
/** @type {WeakMap<Function, Definition>} */
const definitions = new WeakMap();
/** @type {Map<string, object[]>} By the source of a function, what its `this` may be. */
const receivers = new Map();
/** @type {[object, any[]][] | undefined} Kept for the rest of one listing. */
let heapGroups;
/** @type {Map<Function, any[][]>} Likewise. */
const boundEntries = new Map();
/** @type {WeakMap<JobRoots, Function[]>} The search of a scheduler is slow, and so runs once. */
const scheduledFunctions = new WeakMap();

/** @type {(method: string, parameters?: {}) => any} A session of this thread is synchronous. */
function post(method, parameters) {
  let response;
  session.post(method, parameters, (error, result) => {
    response = error ?? result;
  });
  if (types.isNativeError(response)) throw response;
  return response;
}

function connectInspector() {
  session.connect();
  session.on("Debugger.scriptParsed", ({ params }) =>
    scriptFiles.set(params.scriptId, params.url.replace("file://", "")),
  );
  Reflect.set(globalThis, "writeskewMailbox", mailbox);
  mailbox.objectId = post("Runtime.evaluate", { expression: "writeskewMailbox" }).result.objectId;
  Reflect.deleteProperty(globalThis, "writeskewMailbox");
}

/** @type {(value: object) => any} */
function toRemoteObject(value) {
  mailbox.values = [value];
  const functionDeclaration = "function () { return this.values.pop(); }";
  const { objectId } = mailbox;
  return post("Runtime.callFunctionOn", { objectId, functionDeclaration, objectGroup: "listing" })
    .result;
}

/** @type {(remoteObjects: any[]) => any[]} */
function toLocalValues(remoteObjects) {
  post("Runtime.callFunctionOn", {
    objectId: mailbox.objectId,
    functionDeclaration: "function (...values) { this.values = values; }",
    arguments: remoteObjects,
  });
  return mailbox.values.splice(0);
}

/** @type {(remoteObject: any) => Record<string, any>} Includes internal and private ones. */
function getRemoteProperties({ objectId }) {
  const response = post("Runtime.getProperties", { objectId, ownProperties: true });
  const properties = Object.values(response).flat();
  return Object.fromEntries(properties.map(({ name, value }) => [name, value]));
}

/** @type {(properties: Record<string, any>, predicate: (name: string) => boolean) => any[][]} */
function selectEntries(properties, predicate) {
  const names = Object.keys(properties).filter((name) => properties[name] && predicate(name));
  const values = names.length ? toLocalValues(names.map((name) => properties[name])) : [];
  return names.map((name, index) => [name, values[index]]);
}

/** @type {(value: Function) => Definition} */
function getDefinition(value) {
  return definitions.getOrInsertComputed(value, () => {
    const location = getRemoteProperties(toRemoteObject(value))["[[FunctionLocation]]"]?.value;
    if (location && !scriptFiles.has(location.scriptId)) {
      post("Debugger.enable");
      post("Debugger.disable");
    }
    const source = Function.prototype.toString.call(value);
    const code = source.replace(IGNORED_SOURCE, (text) => ` ${text.match(/(?<=\$\{)[^}]*/g)} `);
    const file = scriptFiles.get(location?.scriptId) || "node:";
    return { source, names: new Set(code.match(/[\w$#]+/g)), file, line: location?.lineNumber + 1 };
  });
}

/** @type {(value: any) => "data" | "project" | "scheduler" | "library"} */
function classifyValue(value) {
  if (types.isProxy(value)) return "library";
  const prototype = Object.getPrototypeOf(value) ?? Object.prototype;
  const isContainer = Array.isArray(value) || types.isMap(value) || types.isSet(value);
  if (isContainer || prototype === Object.prototype) return "data";
  const owner = typeof value === "function" ? value : getOwnValue(prototype, "constructor");
  const file = typeof owner === "function" ? getDefinition(owner).file : "node:";
  if (JOB_SCHEDULER.test(file)) return "scheduler";
  return /^node:|node_modules/.test(file) || file.startsWith(__dirname) ? "library" : "project";
}

/** @type {(object: object, key: PropertyKey) => any} Of an accessor, its function. */
function getOwnValue(object, key) {
  try {
    const descriptor = Object.getOwnPropertyDescriptor(object, key);
    return descriptor?.get ?? descriptor?.value;
  } catch {
    return undefined; // An export that is not yet initialized.
  }
}

/** @type {(value: Function) => any[][]} Its named closure variables, or what `bind` has bound. */
function listBoundEntries(value) {
  const properties = getRemoteProperties(toRemoteObject(value));
  if (!properties["[[Scopes]]"])
    return selectEntries(properties, (name) => /^\[\[(TargetFunction|Bound)/.test(name));
  const scopes = Object.values(getRemoteProperties(properties["[[Scopes]]"]))
    .filter((scope) => scope?.subtype === "internal#scope" && scope.description !== "Global")
    .map(getRemoteProperties);
  const { names } = getDefinition(value);
  return selectEntries(Object.assign({}, ...scopes.reverse()), (name) => names.has(name));
}

/** Return each prototype with its instances. */
function listHeapGroups() {
  if (!heapGroups) {
    const prototypeObjectId = toRemoteObject(Object.prototype).objectId;
    const query = { prototypeObjectId, objectGroup: "listing" };
    const [objects] = toLocalValues([post("Runtime.queryObjects", query).objects]);
    const visibleObjects = /** @type {any[]} */ (objects).filter((each) => !types.isProxy(each));
    heapGroups = [...Map.groupBy(visibleObjects, Object.getPrototypeOf)];
  }
  return heapGroups;
}

/** @type {(object: any) => object[]} It and its prototypes, apart from that of all objects. */
function listPrototypeChain(object) {
  if (!object || object === Object.prototype || types.isProxy(object)) return [];
  return [object, ...listPrototypeChain(Object.getPrototypeOf(object))];
}

/**
 * The inspector does not show the `this` of an arrow function, so look for the objects whose class
 * or methods contain its `source`.
 * @param {string} source
 */
function findReceivers(source) {
  if (!/\bthis\./.test(source)) return [];
  /** @type {(holder: object) => boolean} */
  const hasDefiningMethod = (holder) =>
    Object.getOwnPropertyNames(holder)
      .map((key) => getOwnValue(holder, key))
      .some((each) => typeof each === "function" && Function.toString.call(each).includes(source));
  const [key] = source.match(/(?<=\bthis\.)[\w$]+\b(?! =[^=])/) ?? [];
  return receivers.getOrInsertComputed(source, () =>
    listHeapGroups().flatMap(([prototype, objects]) => {
      if (listPrototypeChain(prototype).some(hasDefiningMethod)) return objects;
      const isLiteral = key && prototype === Object.prototype;
      return isLiteral ? objects.filter((each) => key in each && hasDefiningMethod(each)) : [];
    }),
  );
}

/** All that `roots` reach. */
class Job {
  /** @type {[string, string][]} */
  variables = [];
  /** @type {string[]} The sources of its functions, and the strings in its variables. */
  texts = [];
  /** @type {Set<object>} */
  schedulers = new Set();
  /** @type {Set<string>} */
  #names = new Set();
  /** @type {Set<object>} */
  #visited = new Set();
  /** @type {Set<Function>} */
  #functions = new Set();

  /** @param {unknown[]} roots */
  constructor(roots) {
    // A later function may name more of an earlier object.
    for (let nameCount = -1; nameCount < this.#names.size;) {
      [nameCount, this.variables, this.texts] = [this.#names.size, [], []];
      this.#visited.clear();
      this.#addVariables([["arguments", roots]]);
    }
    if (this.#functions.size > MAX_FUNCTION_COUNT) this.variables = [];
  }

  /** @param {any[][]} entries */
  #addVariables(entries, areMethods = false) {
    for (const [name, value] of entries) {
      const description = this.#describeValue(value, areMethods);
      if (description !== undefined) this.variables.push([name, description]);
    }
  }

  /** @type {(value: any, isMethod?: boolean) => string | undefined} Undefined if it is no data. */
  #describeValue(value, isMethod = false) {
    if (typeof value === "string") this.texts.push(value);
    if (Object(value) !== value) return String(value);
    if (this.#visited.has(value) || this.#visited.size > MAX_OBJECT_COUNT) return undefined;
    this.#visited.add(value);
    if (types.isDate(value)) return String(Date.prototype.getTime.call(value));
    const kind = classifyValue(value);
    if (kind === "data") return this.#describeData(value);
    if (kind === "scheduler") this.schedulers.add(value);
    else if (kind === "project") this.#visitObject(value, isMethod);
    else if (types.isProxy(value)) return undefined;
    else if (String(getOwnValue(value, "name")).startsWith("bound ")) this.#visitFunction(value);
    else if (this.#names.has("locals")) this.#describeValue(getOwnValue(value, "locals"));
    return undefined;
  }

  /** @param {any} value */
  #describeData(value) {
    const isIterable = Array.isArray(value) || types.isMap(value) || types.isSet(value);
    const namedEntries = isIterable ? [] : this.#listNamedEntries(value);
    // A record is used by its keys, and a buffer as a whole.
    if (namedEntries.length) return void this.#addVariables(namedEntries);
    const items = isIterable ? [...value] : Reflect.ownKeys(value);
    const descriptions = items
      .slice(-MAX_ITEM_COUNT)
      .map((item) => this.#describeValue(isIterable ? item : [item, getOwnValue(value, item)]));
    return `[${items.length} ${descriptions}]`;
  }

  /** @type {(value: any, isMethod: boolean) => void} */
  #visitObject(value, isMethod) {
    const isFunction = typeof value === "function";
    if (isFunction && !getDefinition(value).source.startsWith("class"))
      this.#visitFunction(value, isMethod);
    else if (this.#names.values().some((name) => name.startsWith("#")))
      this.#addVariables(this.#listPrivateEntries(value), true);
    this.#addVariables(this.#listNamedEntries(value));
    const prototypes = listPrototypeChain(isFunction ? getOwnValue(value, "prototype") : value);
    for (const each of prototypes) this.#addVariables(this.#listNamedEntries(each), true);
  }

  /** @type {(value: Function, isMethod?: boolean) => void} */
  #visitFunction(value, isMethod = false) {
    if (this.#functions.add(value).size > MAX_FUNCTION_COUNT) return;
    const { source, names } = getDefinition(value);
    for (const name of names) this.#names.add(name);
    this.texts.push(source);
    this.#addVariables(boundEntries.getOrInsertComputed(value, listBoundEntries));
    if (!isMethod) this.#describeValue(findReceivers(source));
  }

  /** @param {object} object */
  #listNamedEntries(object) {
    return Object.getOwnPropertyNames(object)
      .filter((key) => this.#names.has(key))
      .map((key) => [key, getOwnValue(object, key)]);
  }

  /** @param {object} object */
  #listPrivateEntries(object) {
    const properties = getRemoteProperties(toRemoteObject(object));
    const list = properties["[[PrivateMethods]]"];
    for (const entry of list ? Object.values(getRemoteProperties(list)) : []) {
      const method = entry?.subtype === "internal#privateMethod" && getRemoteProperties(entry);
      if (method) properties[method.name.value] = method.value;
    }
    return selectEntries(properties, (name) => name.startsWith("#") && this.#names.has(name));
  }
}

/** @param {Set<any>} values Those of schedulers. It grows during the loop. */
function* iterateScheduledFunctions(values) {
  for (const value of values) {
    if (Object(value) !== value || values.size > MAX_OBJECT_COUNT) continue;
    const kind = classifyValue(value);
    let children = [];
    if (typeof value !== "function") {
      if (types.isMap(value) || types.isSet(value)) children = [...value.values()];
      else if (kind === "data" || kind === "scheduler")
        children = Reflect.ownKeys(value).map((key) => getOwnValue(value, key));
    } else if (kind === "project") yield value;
    else if (kind === "scheduler" || getDefinition(value).source.endsWith("[native code] }")) {
      const { source } = getDefinition(value);
      if (!source.startsWith("class")) children = [listBoundEntries(value), findReceivers(source)];
    }
    for (const child of children) values.add(child);
  }
}

/**
 * Return the async function that is suspended at `frame`, as by a sleep in its loop.
 * @param {import("node:util").CallSiteObject} frame
 */
function findAsyncFunctions({ functionName, scriptId, lineNumber }) {
  return listHeapGroups()
    .flatMap(([, objects]) => objects)
    .filter((each) => {
      if (!(types.isAsyncFunction(each) && ["", functionName].includes(each.name))) return false;
      const definition = getDefinition(each);
      const offset = lineNumber - definition.line;
      const isInFile = definition.file === scriptFiles.get(scriptId);
      return isInFile && offset >= 0 && offset < definition.source.split("\n").length;
    });
}

/** @type {(site: string, roots: JobRoots) => unknown[][]} The frames are resolved once. */
function listSiteVariables(site, roots) {
  const asyncFunctions = roots.frames.splice(0).map(findAsyncFunctions);
  roots.values.push(...(asyncFunctions.find((each) => each.length) ?? []));
  const timerJob = new Job(roots.values);
  const scheduledJobs = scheduledFunctions
    .getOrInsertComputed(roots, () => [...iterateScheduledFunctions(timerJob.schedulers)])
    .map((each) => new Job([each]));
  return [timerJob, ...scheduledJobs].flatMap((job) => {
    const canWrite = job.texts.some((text) => SQL_WRITE.test(text) || ORM_WRITE.test(text));
    const readsClock = job.texts.some((text) => CLOCK.test(text));
    const trigger = job !== timerJob ? "scheduler" : readsClock ? "clock" : "timer";
    return job.variables.map(([name, text]) => [site, name, hash("sha1", text), canWrite, trigger]);
  });
}

/**
 * Return a row for each variable: the site, its name, a digest, whether its job can write, and
 * what starts that job.
 * @param {Map<string, JobRoots>} rootsBySite
 */
function listVariables(rootsBySite) {
  const rows = [...rootsBySite].flatMap(([site, roots]) => {
    try {
      if (!mailbox.objectId) connectInspector();
      return listSiteVariables(site, roots);
    } catch {
      return []; // The permission model forbids the inspector, and the server must keep running.
    }
  });
  heapGroups = undefined;
  boundEntries.clear();
  if (mailbox.objectId) post("Runtime.releaseObjectGroup", { objectGroup: "listing" });
  return rows;
}

module.exports = { listVariables };
