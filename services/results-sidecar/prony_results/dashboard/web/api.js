// Every address is relative, so any path prefix works.

import { badge, fill, h } from "./dom.js";

const TOKEN = `prony-token ${location.pathname}`;
export const token = () => sessionStorage.getItem(TOKEN) ?? "";

export function useToken(value) {
  sessionStorage.setItem(TOKEN, value);
  location.reload();
}

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export function search(query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value].flat().filter(Boolean).map((each) => [key, each]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const address = (path, query) => new URL(`api/v1/${path}${search(query)}`, location.href);

function showConnection(isUp) {
  const place = document.getElementById("connection");
  if (isUp === place.hasChildNodes()) fill(place, !isUp && badge("Reconnecting…", "warn"));
}

/** A Refusal with the status 0 means that the server is away. */
async function ask(path, query, options) {
  const headers = token() ? { "X-Prony-Token": encodeURI(token()) } : {};
  const reply = await fetch(address(path, query), { headers, ...options }).catch((error) => {
    if (error.name === "AbortError") throw error;
  });
  const isUp = Boolean(reply) && ![502, 503, 504].includes(reply.status);
  showConnection(isUp);
  if (!isUp) throw new Refusal(0, "The server does not answer. This page will go on when it is back.");
  if (reply.ok) return reply;
  const { detail } = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, detail ?? `The server answered with status ${reply.status}.`);
}

export const get = async (path, query, signal) => (await ask(path, query, { signal })).json();

/** A plain link cannot carry the token. */
export async function save(path, name, method = "GET") {
  const href = URL.createObjectURL(await (await ask(path, {}, { method })).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Calls `take` with each update of a job until it has ended. Between sockets it asks over HTTP, for proxies that pass none. */
export function follow(id, take, signal) {
  let ended = false;
  const pass = (update) => {
    ended = !["Pending", "Running"].includes(update.job.phase);
    if (!signal.aborted) take(update);
  };
  const open = () => {
    if (ended || signal.aborted) return;
    const socket = new WebSocket(address(`jobs/${id}/live`).href.replace("http", "ws"));
    signal.addEventListener("abort", () => socket.close());
    socket.onopen = () => (showConnection(true), socket.send(token()));
    socket.onmessage = ({ data }) => pass(JSON.parse(data));
    socket.onclose = async () => {
      if (ended || signal.aborted) return;
      await get(`jobs/${id}`, {}, signal).then(pass, (error) => error.status && pass({ job: {} }));
      setTimeout(open, 1500);
    };
  };
  open();
}
