/** The workers' limits on one content. They are far above what any site has. */

const DEEPEST = 256;
const MOST_BLOCKS = 200_000;
/** The most fields of one object, and items of one list. */
const MOST_MEMBERS = 200_000;
const MOST_VALUES = 2_500_000;
const LONGEST_ID = 1024;
const MOST_PAGES = 10_000;
const MOST_REFERENCES = 100_000;

const [QUOTE, BACKSLASH, COMMA, SPACE, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = new TextEncoder().encode(
  '"\\, []{}',
);

/** Says which limit some JSON is past. It builds nothing, so it can come before a parser that would fill the memory. */
export function excessOfText(json: Uint8Array): string | undefined {
  // For each object or list that is still open, its members so far.
  const open: number[] = [];
  for (let at = 0, values = 0, isMemberDue = false; at < json.length; at++) {
    const byte = json[at];
    if (byte <= SPACE) continue;
    if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) open.pop();
    else if (isMemberDue) {
      const members = ++open[open.length - 1];
      if (open.length === 1 && members > MOST_BLOCKS) return `has more than ${MOST_BLOCKS} blocks`;
      if (members > MOST_MEMBERS) return `has an object or a list with more than ${MOST_MEMBERS} members`;
      if (++values > MOST_VALUES) return `has more than ${MOST_VALUES} values`;
    }
    const opens = byte === OPEN_LIST || byte === OPEN_OBJECT;
    if (opens && open.push(0) > DEEPEST) return `is nested more than ${DEEPEST} levels deep`;
    isMemberDue = opens || (byte === COMMA && open.length > 0);
    if (byte === QUOTE) {
      for (at++; at < json.length && json[at] !== QUOTE; at++) if (json[at] === BACKSLASH) at++;
    }
  }
  return undefined;
}

/** Says which of the other limits the parsed blocks are past. */
export function excessOfBlocks(blocks: object): string | undefined {
  const encoder = new TextEncoder();
  if (Object.keys(blocks).some((id) => id.length * 3 > LONGEST_ID && encoder.encode(id).length > LONGEST_ID)) {
    return `has a block whose id is longer than ${LONGEST_ID} bytes`;
  }
  const all = Object.values(blocks);
  const pages = all.filter((block) => typeof block?.path === "string" && /^[ \t\n\f\r]*[/*]/.test(block.path));
  if (pages.length > MOST_PAGES) return `has more than ${MOST_PAGES} pages`;
  return referencesIn(all) > MOST_REFERENCES ? `has more than ${MOST_REFERENCES} references to blocks` : undefined;
}

function referencesIn(value: unknown): number {
  if (typeof value !== "object" || value === null) return 0;
  const type = "__resolveType" in value ? value.__resolveType : undefined;
  const own = typeof type === "string" && !/^resolved$|\.(?:ts|tsx|js)$/.test(type) ? 1 : 0;
  return Object.values(value).reduce((sum: number, member: unknown): number => sum + referencesIn(member), own);
}
