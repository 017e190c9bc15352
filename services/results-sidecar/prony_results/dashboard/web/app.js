// The frame: which page a URL shows, the theme, and the token.

import { get, needsToken, token, useToken } from "./api.js";
import { card, empty, fill, h, link, svg } from "./dom.js";
import { clusterPage } from "./pages/cluster.js";
import { comparePage } from "./pages/compare.js";
import { findingsPage } from "./pages/findings.js";
import { historyPage } from "./pages/history.js";
import { homePage } from "./pages/home.js";
import { jobPage } from "./pages/job.js";
import { jobsPage, sweepsPage } from "./pages/jobs.js";
import { leaderboardPage } from "./pages/leaderboard.js";
import { predictionsPage } from "./pages/predictions.js";
import { profilesPage } from "./pages/profiles.js";
import { schedulesPage } from "./pages/schedules.js";
import { addPalette } from "./palette.js";
import { rememberPlace, restorePlace } from "./place.js";
import { tokenForm, trouble } from "./trouble.js";
import { View } from "./view.js";

const PAGES = [
  { path: "", title: "Dashboard", draw: homePage, icon: "M4 17a9 9 0 1 1 16 0M12 14l4-5" },
  {
    path: "jobs",
    title: "Jobs",
    draw: (view, id) => (id ? jobPage(view, id) : jobsPage(view)),
    icon: "M9 6h11M9 12h11M9 18h11M4 6h1M4 12h1M4 18h1",
  },
  {
    path: "sweeps",
    title: "Sweeps",
    draw: (view, id) => (id ? jobPage(view, id) : sweepsPage(view)),
    icon: "M4 4v16h16M7 17c2-7 5-9 13-9",
  },
  { path: "leaderboard", title: "Leaderboard", draw: leaderboardPage, icon: "M9 20V5h6v15M3 20v-9h6M15 14h6v6H3" },
  { path: "compare", title: "Compare", draw: comparePage, icon: "M4 8h15l-4-4M20 16H5l4 4" },
  { path: "history", title: "History", draw: historyPage, icon: "M12 3a9 9 0 1 0 .01 0M12 7v5l3 2" },
  { path: "predictions", title: "Predictions", draw: predictionsPage, icon: "M4 19c4 0 6-1 8-3M14 14l2-2M18 9l2-4" },
  { path: "schedules", title: "Schedules", draw: schedulesPage, icon: "M4 6h16v14H4zM4 11h16M8 3v5M16 3v5" },
  { path: "cluster", title: "Cluster", draw: clusterPage, icon: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01" },
  {
    path: "profiles",
    title: "Profiles",
    draw: profilesPage,
    icon: "M7 7h10v10H7zM10 3v4M14 3v4M10 17v4M14 17v4M3 10h4M3 14h4M17 10h4M17 14h4",
  },
  { path: "findings", title: "Findings", draw: findingsPage, icon: "M12 4 3 20h18zM12 10v4M12 17h.01" },
];
const THEMES = ["system", "light", "dark"];
const RETRY_MS = 2000;
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let view;
let about;

function useTheme(name) {
  document.documentElement.dataset.theme = name;
  localStorage.setItem("prony-theme", name);
  byId("theme").textContent = `Theme: ${name}`;
}

function useNextTheme() {
  const place = THEMES.indexOf(document.documentElement.dataset.theme);
  useTheme(THEMES[(place + 1) % THEMES.length]);
}

function askForToken() {
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dialog = h("dialog", { "aria-label": "Sign in", onclose: () => dialog.remove() }, tokenForm("Sign in", cancel));
  document.body.append(dialog);
  dialog.showModal();
}

function navigation(current) {
  return PAGES.map((page) => {
    const icon = svg("svg", { viewBox: "0 0 24 24" }, svg("path", { d: page.icon }));
    return h("a", { href: `#/${page.path}`, "aria-current": page === current && "page" }, icon, page.title);
  });
}

async function readAbout() {
  try {
    about = await get("about");
  } catch (error) {
    // The server has another token now. The old one would lock even the pages that need none.
    if (needsToken(error) && token()) useToken("");
    throw error;
  }
  byId("version").textContent = `API · version ${about.version}`;
  byId("sign").textContent = about.has_token ? `Sign out (${about.namespace || "administrator"})` : "Sign in";
}

/** Null for an address that was cut in the middle of an escape. */
function decoded(parts) {
  try {
    return parts.map(decodeURIComponent);
  } catch {
    return null;
  }
}

async function show(event) {
  rememberPlace();
  view?.end();
  view = new View(location.hash);
  const own = view;
  const [top, ...rest] = own.path.split("/");
  const page = PAGES.find(({ path }) => path === top);
  document.title = `${page?.title ?? "Not found"} · Prony`;
  fill(document.querySelector("nav"), navigation(page));
  try {
    if (!about) await readAbout();
    if (own !== view) return;
    own.about = about;
    const missing = card("", empty("There is no such page", link("#/", "To the dashboard")));
    main.replaceChildren(); // nothing of the page before is carried over
    const names = decoded(rest);
    fill(main, page && names ? page.draw(own, ...names) : missing);
    if (event) main.focus({ preventScroll: true });
    restorePlace();
  } catch (error) {
    if (own !== view) return;
    fill(main, card("", trouble(error, show)));
    if ([0, 408].includes(error.status)) setTimeout(() => own === view && show(), RETRY_MS);
  }
}

byId("sign").textContent = token() ? "Sign out" : "Sign in";
byId("sign").addEventListener("click", () => (token() ? useToken("") : askForToken()));
byId("skip").addEventListener("click", () => main.focus());
byId("theme").addEventListener("click", useNextTheme);
useTheme(localStorage.getItem("prony-theme") ?? THEMES[0]);
addPalette(PAGES);
addEventListener("hashchange", show);
fill(main, h(".loading", { role: "status", "aria-label": "Loading" }));
show();
