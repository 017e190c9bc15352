// Lays out the tables and the labelled lines that the API has worded.

import { facts, h, table, unknown } from "../dom.js";

const TEXT_COLUMNS = { Node: "", Role: "", Error: "name", "X-Request-ID": "mono" };
const NOT_READ = "not read";

function columnOf(title, place) {
  // A row that belongs to the one above it begins with spaces.
  const cell = (row) => (row[place] === NOT_READ ? unknown() : row[place].replace(/^ +/, "\u2003"));
  return [title, cell, TEXT_COLUMNS[title] ?? (place === 0 ? "" : "number")];
}

/** The first row is the header. */
export const wordedTable = ([header, ...rows]) => rows.length > 0 && h(".dense", table(header.map(columnOf), rows));

export function pagedTable(view, key, [header, ...rows], size) {
  return view.paged(key, rows, (some) => wordedTable([header, ...some]), size);
}

export const wordedFacts = (lines) => lines.length > 0 && facts(...lines);
