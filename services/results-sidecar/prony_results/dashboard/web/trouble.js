// What is shown in place of an answer. Each state has a way on.

import { needsToken, signIn, token, useToken } from "./api.js";
import { empty, fill, h, link } from "./dom.js";

const WHERE_TOKENS_ARE =
  "On a cluster, a namespace's token is in its Secret prony-results. " +
  "With prony serve, it is PRONY_TOKEN, or in the file that the command named.";

async function submitToken(event) {
  event.preventDefault();
  const form = event.currentTarget;
  try {
    await signIn(form.elements.token.value.trim());
  } catch (error) {
    fill(form.querySelector("[role=alert]"), error.message);
  }
}

/** `other` is the button for going on without a new token. */
export function tokenForm(reason, other) {
  const attributes = { type: "password", name: "token", placeholder: "Token", autocomplete: "off", required: true };
  const controls = h(
    ".row",
    h("input", { ...attributes, "aria-label": "Token" }),
    h("button.primary", "Sign in"),
    other,
  );
  const form = h("form", { onsubmit: submitToken }, controls, h("p.refusal", { role: "alert" }));
  return empty(reason, WHERE_TOKENS_ARE, form);
}

/** To the same page without its choices, or else to the list that it belongs to. */
function wayBack() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [top, item] = path.split("/");
  if (query) return link(`#/${path}`, "Start again");
  return item ? link(`#/${top}`, `Back to the ${top}`) : top && link("#/", "To the dashboard");
}

export function trouble(error, retry) {
  if (needsToken(error)) {
    const signOut = token() && h("button", { type: "button", onclick: () => useToken("") }, "Go on without a token");
    return tokenForm(error.message, signOut);
  }
  if (error.status === 404) return empty("Nothing is here", error.message, wayBack());
  // The same question would be refused again.
  const again = error.status !== 422 && h("button", { onclick: () => retry() }, "Try again");
  const ways = h(".row", again, error.status !== 0 && wayBack());
  return h("", { role: "alert" }, empty("This could not be loaded", error.message, ways));
}
