// The API's names and numbers, as a person reads them.

export const number = new Intl.NumberFormat("en").format;

export const ms = (value) => (value === null ? "–" : `${number(value)} ms`);

export const spaced = (name) => name.replaceAll("_", " ");

/** "retry_backoff_ms" is "Retry backoff". */
export function title(name) {
  const words = spaced(name.replace(/_ms$/, ""));
  return words[0].toUpperCase() + words.slice(1);
}

export const titleWithUnit = (name) => title(name) + (name.endsWith("_ms") ? " (ms)" : "");

export const amount = (name, value) => (name.endsWith("_ms") ? ms(value) : number(value));

/** The class that draws each verdict's sign. */
export const VERDICT_SIGNS = {
  safe: "held",
  unsafe: "broken",
  fails: "broken",
  inconclusive: "unknown",
  bounded: "unknown",
};
