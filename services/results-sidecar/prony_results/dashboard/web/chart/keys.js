// Which point a key leads to. Left and right go along a trace, and up and down to the nearest point of another.

// Page Up and Page Down move by this share of a trace.
const PAGE_SHARE = 0.1;

/** In the order of reading. Where each point has a name of its own at the side, as bars have, all are one list. */
function listsOf(traces) {
  const lists = traces.filter((points) => points.length);
  if (lists[0]?.[0].up.names) return [lists.flat().sort((one, other) => one.y - other.y)];
  return lists.map((points) => points.toSorted((one, other) => one.x - other.x));
}

function nearestTo({ x }, points) {
  return points.reduce((best, point) => (Math.abs(point.x - x) < Math.abs(best.x - x) ? point : best));
}

/** `traces` holds each trace's points. Gives null for a key that does not move. */
export function pointAfter(key, current, traces) {
  const lists = listsOf(traces);
  if (!lists.length) return null;
  const listPlace = lists.findIndex((points) => points.includes(current));
  const own = lists[Math.max(0, listPlace)];
  const page = Math.ceil(PAGE_SHARE * own.length);
  const sideways = { ArrowUp: -1, ArrowDown: 1 }[key];
  const along = { ArrowLeft: -1, ArrowRight: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[key];
  if (sideways && listPlace >= 0 && lists.length > 1) {
    return nearestTo(current, lists.at((listPlace + sideways) % lists.length));
  }
  const step = along ?? sideways;
  if (!step) return null;
  return own[Math.max(0, Math.min(own.indexOf(current) + step, own.length - 1))];
}
