// Every address is relative, so any path prefix works.

import { setServerTime } from "./clock.js";
import { badge, fill, h } from "./dom.js";

const TOKEN = `prony-token ${location.pathname}`;
const LIMIT_MS = 30_000;
const SOCKET_SILENCE_MS = 10_000;
// A proxy gives these when the server behind it is away.
const PROXY_STATUSES = [502, 503, 504];

export const token = () => sessionStorage.getItem(TOKEN) ?? "";

export function useToken(value) {
  sessionStorage.setItem(TOKEN, value);
  location.reload();
}

/** The status 0 means that the server is away, and 408 that it took too long. */
export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const needsToken = (error) => [401, 403].includes(error.status);
export const isActive = (job) => ["Pending", "Running"].includes(job.phase);

export function search(query = {}) {
  const pairs = new URLSearchParams();
  for (const [key, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value) pairs.append(key, value);
  }
  return pairs.size ? `?${pairs}` : "";
}

export const address = (path, query) => new URL(`api/v1/${path}${search(query)}`, location.href);

function showConnection(isUp) {
  fill(document.getElementById("connection"), !isUp && badge("Reconnecting…", "warn"));
}

function away() {
  showConnection(false);
  return new Refusal(0, "The server does not answer. This page will go on when it is back.");
}

async function refusalOf(reply) {
  const { detail } = await reply.json().catch(() => ({}));
  if (!detail && PROXY_STATUSES.includes(reply.status)) return away();
  return new Refusal(reply.status, detail ?? `The server answered with status ${reply.status}.`);
}

/** `read` takes the body out of a good reply. */
async function ask(url, read, { method, signal, secret = token() }) {
  const headers = secret ? { "X-Prony-Token": encodeURI(secret) } : {};
  try {
    const reply = await fetch(url, { method, signal, headers });
    if (!PROXY_STATUSES.includes(reply.status)) showConnection(true);
    if (!reply.ok) throw await refusalOf(reply);
    setServerTime(reply.headers.get("Date"));
    return await read(reply);
  } catch (error) {
    if (signal?.aborted) throw signal.reason;
    throw error instanceof Refusal ? error : away();
  }
}

async function askInTime(url, { signal, secret, limitMs = LIMIT_MS }) {
  const timeout = new AbortController();
  const late = new Refusal(408, `The server did not answer within ${limitMs / 1000} s.`);
  const timer = setTimeout(() => timeout.abort(late), limitMs);
  const either = AbortSignal.any([timeout.signal, signal].filter(Boolean));
  try {
    return await ask(url, (reply) => reply.json(), { signal: either, secret });
  } finally {
    clearTimeout(timer);
  }
}

export const get = (path, query, signal, limitMs) => askInTime(address(path, query), { signal, limitMs });

/** Keeps a token only if the server knows it, because a wrong one would lock the pages that need none. */
export async function signIn(secret) {
  await askInTime(address("about"), { secret });
  useToken(secret);
}

/** The browser saves a large file without holding it in memory, but does not tell the page if that fails. */
async function saveByLink(path, name) {
  await ask(address(path), (reply) => reply.body.cancel(), {});
  h("a", { href: address(path), download: name }).click();
}

export async function save(path, name, method = "GET") {
  // A plain link can carry neither the token nor a method.
  if (!token() && method === "GET") return saveByLink(path, name);
  const href = URL.createObjectURL(await ask(address(path), (reply) => reply.blob(), { method }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Calls `take` with each message of a WebSocket. Resolves when that has closed, or has been silent for long. */
export function listen(path, take, signal) {
  return new Promise((resolve) => {
    const socket = new WebSocket(address(path).href.replace("http", "ws"));
    let timer = setTimeout(end, SOCKET_SILENCE_MS);

    function end() {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      socket.close();
      resolve();
    }

    signal.addEventListener("abort", end);
    socket.onclose = end;
    socket.onopen = () => socket.send(token());
    socket.onmessage = ({ data }) => {
      clearTimeout(timer);
      timer = setTimeout(end, SOCKET_SILENCE_MS);
      showConnection(true);
      take(JSON.parse(data));
    };
  });
}
