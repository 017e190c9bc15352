// What a drag does to the axes.
//
// A zoom is {across, ups}: the span of the shared axis, and the spans of the rows' own axes by row. An axis with no span
// fits its values. A drag is {row, from, across, up}: where it began, and the two axes as they were then.

const MIN_WIDTH = 8;
// Larger, because a hand that drags sideways also moves a little up or down.
const MIN_HEIGHT = 24;

const ascending = (values) => values.sort((one, other) => one - other);

/** The pixels that a drag covers along each axis, or null if it is only a click. */
export function selection({ from, up }, to) {
  const inRow = (y) => Math.max(up.end, Math.min(y, up.start));
  const [left, right] = ascending([from.x, to.x]);
  const [top, bottom] = ascending([inRow(from.y), inRow(to.y)]);
  const selected = {};
  if (right - left >= MIN_WIDTH) selected.across = [left, right];
  if (bottom - top >= MIN_HEIGHT) selected.up = [top, bottom];
  return selected.across || selected.up ? selected : null;
}

export function zoomedTo(zoom, drag, selected) {
  const next = { across: zoom?.across, ups: { ...zoom?.ups } };
  if (selected.across) next.across = ascending(selected.across.map(drag.across.levelAt));
  if (selected.up) next.ups[drag.row] = ascending(selected.up.map(drag.up.levelAt));
  return next;
}

/** A row moves up or down only if it is zoomed that way. Otherwise it goes on fitting its values. */
export function panned(zoom, drag, to) {
  const moved = (axis, pixels) => [axis.start - pixels, axis.end - pixels];
  const selected = { across: moved(drag.across, to.x - drag.from.x) };
  if (zoom?.ups[drag.row]) selected.up = moved(drag.up, to.y - drag.from.y);
  return zoomedTo(zoom, drag, selected);
}

/** To half the span. The level at the pixel `centre` stays where it is. */
export function zoomedAround(zoom, across, centre) {
  const ends = [across.start, across.end].map((pixel) => (centre + pixel) / 2);
  return zoomedTo(zoom, { across }, { across: ends });
}
