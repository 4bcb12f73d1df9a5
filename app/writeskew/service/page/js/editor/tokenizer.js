// Splits a race file into tokens for syntax highlighting. It validates nothing.

/** @typedef {{ kind: string, text: string }} Token `kind` is a CSS class, or "" for plain text. */

const KEYWORDS = new Set(
  `after all alter and any as asc before begin between by call cascade case cast check commit
  committed conflict constraint create cross declare default deferrable deferred delete desc
  distinct do drop each else elsif end except exception exclude execute exists false for foreign
  from full function group having if in index initially inner insert intersect interval into is
  isolation join key language lateral left level like limit local lock locked loop matched merge
  no not nothing nowait null of offset on or order outer over partition perform primary procedure
  raise read references release repeatable replace return returning returns right rollback row
  savepoint select sequence serializable set share skip table then to transaction trigger true
  truncate type union unique update using values view when where while with`.split(/\s+/),
);

/** The first alternative that matches wins. An unclosed quote or comment ends with the text. */
const TOKEN_PATTERNS = {
  section: /--(?<=^[ \t]*--)[ \t]*@[^\n]*/,
  comment: /--[^\n]*|\/\*.*?(?:\*\/|(?!.))/,
  string: /[eE]'(?:[^'\\]|\\.|'')*'?|'[^']*'?/,
  dollarQuote: /(?<delimiter>\$(?:[A-Za-z_]\w*)?\$)(?<body>.*?)\k<delimiter>/,
  identifier: /"[^"]*"?|::/,
  variable: /:(?:\w+|'\w+'|"\w+"|\{\?\w+\})/,
  command: /\\[A-Za-z]+/,
  number: /\d+(?:\.\d+)?/,
  word: /[\p{L}_][\p{L}\d_$]*/u,
};
const TOKEN_KINDS = Object.keys(TOKEN_PATTERNS);
const TOKEN_PATTERN = new RegExp(
  Object.entries(TOKEN_PATTERNS)
    .map(([kind, { source }]) => `(?<${kind}>${source})`)
    .join("|"),
  "gmsu",
);

/**
 * Return the tokens of each line of `text`. A token that spans lines is split at each newline.
 * @param {string} text
 */
export function tokenizeLines(text) {
  /** @type {Token[][]} */
  const lines = [[]];
  for (const token of tokenizeText(text)) {
    for (const [index, part] of token.text.split("\n").entries()) {
      if (index > 0) lines.push([]);
      if (part) lines.at(-1)?.push({ kind: token.kind, text: part });
    }
  }
  return lines;
}

/**
 * @param {string} text
 * @returns {Generator<Token>}
 */
function* tokenizeText(text) {
  let offset = 0;
  for (const { 0: match, index, groups = {} } of text.matchAll(TOKEN_PATTERN)) {
    let kind = TOKEN_KINDS.find((name) => groups[name] !== undefined) ?? "";
    if (kind === "word" && KEYWORDS.has(match.toLowerCase())) kind = "keyword";
    if (kind === "word" || kind === "identifier") continue;
    yield { kind: "", text: text.slice(offset, index) };
    offset = index + match.length;
    if (kind === "dollarQuote") {
      // The body is usually a function's source, so it is highlighted as SQL.
      yield { kind: "string", text: groups.delimiter };
      yield* tokenizeText(groups.body);
      yield { kind: "string", text: groups.delimiter };
    } else {
      yield { kind, text: match };
    }
  }
  yield { kind: "", text: text.slice(offset) };
}
