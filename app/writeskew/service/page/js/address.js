// The scenario lives in the address, as GET /simulate's parameters. They go after the #, which no
// server sees, so that a scenario may be longer than a request line.

export function toParameters(scenario) {
  const pairs = Object.entries(scenario).map(([name, value]) => [
    name,
    typeof value === "string" ? value : JSON.stringify(value),
  ]);
  return String(new URLSearchParams(pairs));
}

export function toAddress(scenario) {
  const parameters = toParameters(scenario);
  return location.pathname + (parameters && `#${parameters}`);
}

/**
 * What is not JSON stays text, for the service to judge. Parameters after a ? count too.
 * A name that is given two values holds both, as "2 and 3", and so is refused at its field.
 */
export function fromAddress() {
  const pairs = new URLSearchParams(`${location.search.slice(1)}&${location.hash.slice(1)}`);
  const text = (name) => [...new Set(pairs.getAll(name))].join(" and ");
  // The service removes unrelated parameters from the query, but it never sees the fragment.
  const names = [...pairs.keys()].filter((name) => !name.startsWith("utm_"));
  return Object.fromEntries(names.map((name) => [name, parameter(text(name))]));
}

/** Beyond JSON, GET /simulate takes True for true and 007 for 7. */
function parameter(text) {
  if (/^(true|false)$/i.test(text)) return parsed(text.toLowerCase());
  return /^\d+(\.0+)?$/.test(text) ? Number(text) : parsed(text);
}

export function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
