// Handles sign-in, updates the header, and renders the page that the URL names.

import { getJson, runPeriodically, sendRequest, sleep } from "./api.js";
import { renderCalibrationPage } from "./calibration.js";
import { renderCamerasPage } from "./cameras.js";
import { renderCountsPage } from "./counts.js";
import { formatPlural, makeEl, makeEmptyState, makeField, setChildren } from "./dom.js";
import { renderDrawingPage } from "./drawing.js";
import { renderEventsPage } from "./events.js";
import { renderFindPage } from "./find.js";
import { renderRecordingsPage } from "./recordings.js";

const main = document.querySelector("main");
const status = document.getElementById("status");
const signOutButton = document.getElementById("sign-out");
const sessionController = new AbortController();
let pageController = new AbortController();
/** @type {Site} */
let site;

async function renderPage() {
  pageController.abort();
  pageController = new AbortController();
  const { signal } = pageController;
  const root = makeEl("div");
  try {
    site = await getJson("/api/site", { browser_zone: Intl.DateTimeFormat().resolvedOptions().timeZone });
    if (signal.aborted) return;
    const hasFixedCamera = site.live || site.has_fixed_camera;
    const pages = [
      site.live ? { title: "Cameras", render: renderCamerasPage } : { title: "Recordings", render: renderRecordingsPage },
      hasFixedCamera && { title: "Counts", render: renderCountsPage },
      { title: "Events", render: renderEventsPage },
      { title: "Find", render: renderFindPage },
      hasFixedCamera && { title: "Draw", render: renderDrawingPage },
      hasFixedCamera && { title: "Calibrate", render: renderCalibrationPage },
    ].filter(Boolean);
    const [requestedName, ...query] = location.hash.slice(1).split("?");
    const { title, render } = pages.find(({ title }) => title.toLowerCase() === requestedName) ?? pages[0];
    showHeader(pages, title);
    setChildren(main, root);
    await render(root, { site, signal, params: Object.fromEntries(new URLSearchParams(query.join("?"))) });
  } catch (error) {
    if (signal.aborted) return;
    setChildren(main, makeEmptyState("This cannot be shown just now", `${error.message}. Trying again…`));
    await sleep(3000);
    if (!signal.aborted) renderPage();
  }
}

function showHeader(pages, current) {
  const links = pages.map(({ title }) =>
    makeEl("a", { href: `#${title.toLowerCase()}`, "aria-current": title === current && "page" }, title),
  );
  setChildren(document.querySelector("nav"), links);
  setChildren(document.getElementById("site-name"), site.name);
  if (!site.live) document.title = `${site.name} · eventcone`;
  signOutButton.hidden = !site.token;
}

/** Polls health and dispatches the "health" event, whose detail is null while the server is unreachable. */
async function checkHealth() {
  if (!site?.live) return;
  const health = await getJson("/api/health").catch(() => null);
  if (sessionController.signal.aborted) return;
  const offlineCount = health?.cameras.filter((camera) => camera.state !== "live").length;
  const text = !health
    ? "No connection"
    : offlineCount
      ? `${formatPlural(offlineCount, "camera")} not watching`
      : "All watching";
  if (status.textContent !== text) setChildren(status, text);
  status.className = `pill ${offlineCount === 0 ? "good" : "severe"}`;
  status.hidden = false;
  document.title = `${offlineCount === 0 ? "" : `${text} · `}${site.name} · eventcone`;
  dispatchEvent(new CustomEvent("health", { detail: health }));
}

function showSignInForm() {
  if (sessionController.signal.aborted) return;
  sessionController.abort();
  pageController.abort();
  status.hidden = signOutButton.hidden = true;
  setChildren(document.querySelector("nav"));
  const token = makeEl("input", { type: "password", name: "token", required: true, autocomplete: "current-password" });
  const errorLabel = makeEl("p", { class: "error", role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    const headers = { Authorization: `Bearer ${token.value.trim().replace(/[^!-~]/g, " ")}` };
    await sendRequest("/api/session", {}, { method: "POST", headers }).then(
      () => location.reload(),
      (error) => setChildren(errorLabel, error.status === 401 ? "That is not the token." : error.message),
    );
  }
  const button = makeEl("button", { class: "primary" }, "Sign in");
  setChildren(
    main,
    makeEl(
      "form",
      { class: "panel sign-in", onsubmit },
      makeEl("h1", {}, "Sign in"),
      makeField("Token", token),
      errorLabel,
      button,
    ),
  );
  token.focus();
}

/** Status 401 means that the session has already ended. After any other failure it is still valid. */
async function endSession() {
  try {
    await sendRequest("/api/session", {}, { method: "DELETE" });
    showSignInForm();
  } catch (error) {
    if (error.status !== 401) alert(`You are still signed in: ${error.message}.`);
  }
}

addEventListener("signed-out", showSignInForm);
addEventListener("hashchange", renderPage, { signal: sessionController.signal });
signOutButton.addEventListener("click", endSession);
renderPage();
runPeriodically(sessionController.signal, 1000, checkHealth);
